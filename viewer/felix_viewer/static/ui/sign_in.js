// Signing in at the gateway's provider, and out again. The verifier waits in this tab while the person is away.

import { Rest } from "../model/rest.js";
import { Refusal } from "../model/source.js";
import { byId, h, render } from "./dom.js";
import { claimsOf, forgetToken } from "./token.js";

const ATTEMPT = "felix.attempt";
/** The id of the token that a sign-in gave. One that was pasted may be in use elsewhere, so it is only forgotten. */
const SESSION = "felix.session";

export const OFFERS_SIGN_IN = "signIn" in document.documentElement.dataset;

/** Throws a `Refusal`. @param {URLSearchParams} address Where to come back to. */
export async function beginSignIn(address) {
  const { url, ...attempt } = await ask("auth/begin", {});
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ ...attempt, address: `${address}` }));
  location.assign(url);
}

/** @param {URLSearchParams} address */
export function isBackFromProvider(address) {
  return address.has("state") && (address.has("code") || address.has("error"));
}

/**
 * Gives the address that was left, with a token. Throws a `Refusal`.
 * @param {URLSearchParams} answer
 */
export async function finishSignIn(answer) {
  const { state, verifier, nonce, address } = JSON.parse(sessionStorage.getItem(ATTEMPT) ?? "{}");
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", `#${address ?? ""}`);
  if (state !== answer.get("state")) throw new Refusal("denied", "This sign-in was not begun in this tab.");
  if (!answer.has("code")) {
    throw new Refusal("denied", `The provider says: ${answer.get("error_description") ?? answer.get("error")}`);
  }
  const { token, id } = await ask("auth/token", { code: answer.get("code"), verifier, nonce });
  sessionStorage.setItem(SESSION, id);
  return new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(address)), token });
}

/** Names the user in the header. @param {string} token */
export function showUser(token) {
  const { user, role, id } = claimsOf(token);
  if (!user) return;
  const signOut = async () => {
    forgetToken();
    if (sessionStorage.getItem(SESSION) === id) await new Rest(token).json("DELETE", `tokens/${id}`).catch(() => {});
    location.reload();
  };
  render(
    byId("user"),
    h("span", { title: `Signed in as ${user}, with the role ${role}` }, user),
    h("button", { type: "button", onclick: signOut }, "Sign out"),
  );
  byId("user").hidden = false;
}

/**
 * @param {string} path
 * @param {object} body
 */
async function ask(path, body) {
  try {
    const response = await fetch(path, { method: "POST", body: JSON.stringify(body) });
    const answer = await response.json();
    if (response.ok) return answer;
    throw new Refusal(answer.error.code, answer.error.message);
  } catch (error) {
    throw error instanceof Refusal ? error : new Refusal("unavailable", "The gateway is not answering.");
  }
}
