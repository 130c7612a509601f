// Reads the messages of one logged call: pydantic-ai's from a model agent, and the providers' own from the proxy.
// `agents_tool/transcripts/messages.py` reads them for a terminal.

/** @typedef {{name: string, arguments: string, id?: string}} ToolUse */
/**
 * @typedef {object} Message
 * @property {"system" | "user" | "assistant" | "tool"} role
 * @property {string} text
 * @property {string} thinking
 * @property {string[]} images Each a `data:` address, of a kind that is a picture and nothing more.
 * @property {ToolUse[]} uses
 * @property {string} [call] For a tool's result, the id of its call.
 * @property {string} [tool]
 * @property {boolean} [failed]
 */

/** Not SVG, which is a document. */
const PICTURE = /^data:image\/(png|jpeg|gif|webp);base64,/;
/** @type {Record<string, Message["role"]>} */
const ROLES = { system: "system", developer: "system", assistant: "assistant", tool: "tool" };

/** @param {string} address */
export function isPicture(address) {
  return PICTURE.test(address);
}

/** An agent may log any text as a prompt, and one that was too long to store is cut. @param {string} prompt */
export function promptMessages(prompt) {
  const read = () => {
    const request = JSON.parse(prompt);
    return Array.isArray(request) ? request.flatMap(ofAnAgent) : ofARequest(request);
  };
  return orElse(read, prompt ? [message("user", prompt)] : []);
}

/**
 * @param {string} response
 * @param {import("./outline.js").LogRecord} record
 * @returns {Message}
 */
export function replyMessage(response, { meta, code }) {
  const read = () => {
    if (code && meta?.via === "proxy" && response.startsWith("{"))
      return message("assistant", JSON.parse(response).error.message);
    if (meta?.via === "proxy") return ofLines(response, meta.tool_calls ?? []);
    return JSON.parse(response).flatMap(ofAnAgent)[0];
  };
  return orElse(read, undefined) ?? message("assistant", response);
}

/**
 * @template Value
 * @param {() => Value} read
 * @param {Value} otherwise
 */
function orElse(read, otherwise) {
  try {
    return read();
  } catch {
    return otherwise;
  }
}

/**
 * The proxy logs a reply as text, and notes where in it each tool call begins and how many lines it has.
 * @param {string} response
 * @param {[number, number][]} calls
 */
function ofLines(response, calls) {
  /** @type {(string | null)[]} */
  const lines = response.split("\n");
  const uses = calls.map(([first, count]) => {
    const [name, ...rest] = lines
      .slice(first, first + count)
      .join("\n")
      .split(" ");
    lines.fill(null, first, first + count);
    return { name, arguments: rest.join(" ") };
  });
  return message("assistant", lines.filter((line) => line !== null).join("\n"), { uses });
}

/**
 * @param {{kind: string, parts: any[]}} logged
 * @returns {Message[]}
 */
function ofAnAgent({ kind, parts }) {
  if (kind !== "response") {
    return parts.map(({ part_kind, content, tool_name, tool_call_id }) => {
      if (!tool_name) return message(part_kind === "system-prompt" ? "system" : "user", content);
      return message("tool", content, { tool: `${tool_name}`, call: `${tool_call_id}` });
    });
  }
  const those = (/** @type {string[]} */ ...kinds) => parts.filter(({ part_kind }) => kinds.includes(part_kind));
  const contents = (/** @type {string[]} */ ...kinds) => those(...kinds).map(({ content }) => content);
  const uses = those("tool-call").map((part) => use(part.tool_name, part.args, part.tool_call_id));
  return [message("assistant", contents("text", "file"), { thinking: textOf(contents("thinking")), uses })];
}

/** @param {Record<string, any>} request */
function ofARequest({ system, instructions, messages, input }) {
  const found = system || instructions ? [message("system", system || instructions)] : [];
  for (const next of (messages ?? input).flatMap(ofAnItem)) {
    const before = found.at(-1);
    // The Responses API gives a reply's thinking, text and calls as items of their own.
    if (before?.role === "assistant" && next.role === "assistant") {
      [before.text, before.thinking] = [textOf([before.text, next.text]), textOf([before.thinking, next.thinking])];
      before.uses.push(...next.uses);
    } else found.push(next);
  }
  return found;
}

/**
 * @param {any} item
 * @returns {Message[]}
 */
function ofAnItem(item) {
  if (typeof item !== "object" || Array.isArray(item)) return [message("user", item)];
  const { type = "message", call_id } = item;
  if (type === "reasoning") return [message("assistant", "", { thinking: textOf(item.summary) })];
  if (type.endsWith("_call_output")) return [message("tool", item.output, { call: `${call_id}` })];
  if (!type.endsWith("_call")) return type === "message" ? ofBlocks(item) : [];
  return [
    message("assistant", "", { uses: [use(item.name ?? type, item.arguments || item.input || item.action, call_id)] }),
  ];
}

/** @param {Record<string, any>} item */
function ofBlocks({ role, content, tool_calls, tool_call_id }) {
  const [results, uses, thoughts, said] = /** @type {[Message[], ToolUse[], unknown[], unknown[]]} */ ([
    [],
    [],
    [],
    [],
  ]);
  for (const block of typeof content === "string" ? [{ type: "text", text: content }] : (content ?? [])) {
    if (block.type.endsWith("tool_result"))
      results.push(message("tool", block.content, { call: `${block.tool_use_id}`, failed: Boolean(block.is_error) }));
    else if (block.type.endsWith("tool_use")) uses.push(use(block.name, block.input, block.id));
    else if (block.type.endsWith("thinking")) thoughts.push(block.thinking);
    else said.push(block);
  }
  for (const call of tool_calls ?? []) uses.push(use(call.function.name, call.function.arguments, call.id));
  const more = { thinking: textOf(thoughts), uses, call: tool_call_id };
  const own = message(Object.hasOwn(ROLES, role) ? ROLES[role] : "user", said, more);
  if (!(own.text || own.images.length || uses.length || own.thinking || own.call)) return results;
  // A provider's own tools have their results in the very reply that calls them.
  return own.role === "assistant" ? [own, ...results] : [...results, own];
}

/**
 * @param {unknown} name
 * @param {unknown} given
 * @param {unknown} id
 * @returns {ToolUse}
 */
function use(name, given, id) {
  const text = typeof given === "string" ? given : JSON.stringify(given ?? {});
  return { name: `${name}`, arguments: text, id: id ? `${id}` : undefined };
}

/**
 * @param {Message["role"]} role
 * @param {unknown} content
 * @param {Partial<Message>} [more]
 * @returns {Message}
 */
function message(role, content, more) {
  const images = [content].flat(2).map(addressOf).filter(isPicture);
  return { role, text: textOf(content), thinking: "", images, uses: [], ...more };
}

/** Where an image is, in each API's words. @param {any} block */
function addressOf(block) {
  const { data, media_type, url } = block?.source ?? block ?? {};
  // pydantic writes the alphabet of Base64 that is meant for addresses.
  if (typeof data === "string") return `data:${media_type};base64,${data.replaceAll("-", "+").replaceAll("_", "/")}`;
  const address = url ?? block?.image_url?.url ?? block?.image_url;
  return typeof address === "string" ? address : "";
}

/**
 * A file, or an image that is somewhere else, is named.
 * @param {any} content
 * @returns {string}
 */
function textOf(content) {
  if (content === undefined || content === null || typeof content === "string") return content ?? "";
  if (Array.isArray(content)) return content.map(textOf).filter(Boolean).join("\n\n");
  const kind = content.type ?? content.kind;
  if (kind && typeof content.text === "string") return content.text;
  if (!/image|document|file|audio|binary/.test(kind)) return JSON.stringify(content);
  const address = addressOf(content);
  if (isPicture(address)) return "";
  const name = `${kind}`.replace(/^input_|[_-]url$/g, "");
  return address && !address.startsWith("data:") ? `[${name} at ${address}, which is not fetched]` : `[${name}]`;
}
