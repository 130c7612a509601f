// Works one task through an official TypeScript SDK, which checks every message against the protocol's schemas.
// It reads {sdk, revision, and url with token or command with args} from stdin, and prints what it saw.
import { json } from "node:stream/consumers";

const { sdk, revision, url, token, command, args } = await json(process.stdin);
const info = { name: "conformance", version: "1" };
const http = { requestInit: { headers: { Authorization: `Bearer ${token}` } } };

async function first() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const transport = url
    ? new StreamableHTTPClientTransport(new URL(url), http)
    : new StdioClientTransport({ command, args });
  // This major has no option for the revision that it offers, and does not say which was agreed.
  const send = transport.send.bind(transport);
  transport.send = (message, options) => {
    if (message.method === "initialize") message.params.protocolVersion = revision;
    return send(message, options);
  };
  let agreed;
  const setVersion = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (version) => {
    agreed = version;
    setVersion?.(version);
  };
  return { client: new Client(info), transport, agreed: () => agreed };
}

async function second() {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const transport = url
    ? new StreamableHTTPClientTransport(new URL(url), http)
    : new StdioClientTransport({ command, args });
  const options =
    revision < "2026" ? { supportedProtocolVersions: [revision] } : { versionNegotiation: { mode: { pin: revision } } };
  const client = new Client(info, options);
  return { client, transport, agreed: () => client.getNegotiatedProtocolVersion() };
}

const { client, transport, agreed } = await (sdk === 1 ? first() : second());
const errors = [];
client.onerror = (error) => errors.push(String(error));
await client.connect(transport);

const call = (name, given) => client.callTool({ name, arguments: given });
const seen = {
  revision: agreed(),
  instructions: client.getInstructions(),
  tools: (await client.listTools()).tools.map((tool) => tool.name),
  prompts: (await client.listPrompts()).prompts.map((prompt) => prompt.name),
  prompt: (await client.getPrompt({ name: "worker" })).messages[0].content.text,
  claim: await call("task_claim", {}),
  refusal: await call("board_get", {}),
  completion: await call("task_complete", { task: "a", result: "done" }),
  errors,
};
console.log(JSON.stringify(seen));
await client.close();
