// A real OpenID provider on loopback. Its settings are the first line of stdin, and it prints its address when ready.
// Each further line is new settings for the same address, as after a restart.

import { createServer } from "node:http";
import { createInterface } from "node:readline";

// It greets with notices, one of them as it is imported.
console.info = console.warn = () => {};
const { default: Provider } = await import("oidc-provider");

const server = createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;

const FORM = `<!doctype html><title>Sign in</title><link rel="icon" href="data:,">
<form method="post"><input name="login" aria-label="Login"><button>Continue</button></form>`;

function configured({ keys, clients, accounts, scopes, token_life_s }) {
  return new Provider(issuer, {
    jwks: { keys },
    clients,
    scopes: ["openid", ...scopes],
    claims: { openid: ["sub"], profile: ["preferred_username", "roles", "tenant"] },
    cookies: { keys: ["only-for-tests"] },
    pkce: { required: () => true },
    ttl: { AccessToken: token_life_s, ClientCredentials: token_life_s, Grant: 600, IdToken: 600, Session: 600 },
    findAccount: (_, sub) => accounts[sub] && { accountId: sub, claims: () => ({ sub, ...accounts[sub] }) },
    extraTokenClaims: (_, token) => accounts[token.accountId ?? token.clientId],
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        useGrantedResource: () => true,
        getResourceServerInfo: (_, audience) => ({ audience, scope: scopes.join(" "), accessTokenFormat: "jwt" }),
      },
    },
  });
}

/** Whoever names an account is that person, and consents to all that is asked. */
async function interact(provider, request, response) {
  if (request.method === "GET") return response.setHeader("Content-Type", "text/html").end(FORM);
  const accountId = new URLSearchParams(Buffer.concat(await request.toArray()).toString()).get("login");
  if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const counts = {};
for await (const line of createInterface({ input: process.stdin })) {
  const provider = configured(JSON.parse(line));
  const answer = provider.callback();
  server.removeAllListeners("request").on("request", (request, response) => {
    const { pathname } = new URL(request.url, issuer);
    counts[pathname] = (counts[pathname] ?? 0) + 1;
    if (pathname === "/counts") return response.end(JSON.stringify(counts));
    return pathname.startsWith("/interaction/") ? interact(provider, request, response) : answer(request, response);
  });
  console.log(issuer);
}
process.exit();
