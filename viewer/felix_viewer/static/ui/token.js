// The token lives in this tab's session storage, so a reload keeps it and a copied address does not carry it.

import { writeAddress } from "./address.js";

const KEY = "felix.token";

/** Takes a token out of the address, or else finds the one taken before. @param {URLSearchParams} address */
export function takeToken(address) {
  const token = address.get("token")?.trim();
  if (address.has("token")) {
    address.delete("token");
    writeAddress(address);
  }
  try {
    if (token) sessionStorage.setItem(KEY, token);
    return sessionStorage.getItem(KEY) ?? undefined;
  } catch {
    // The browser blocks storage, so the token lasts until a reload.
    return token;
  }
}

export function forgetToken() {
  sessionStorage.removeItem(KEY);
}

/**
 * What a token says about itself, which proves nothing: the gateway decides.
 * @param {string} token
 * @returns {{admin: boolean, run?: string, expired: boolean, user?: string, role?: string, id?: string}}
 */
export function claimsOf(token) {
  try {
    const { felix, exp } = JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
    const expired = exp * 1000 <= Date.now();
    // A provider's JWT is a person's, and so for the whole tenant.
    if (!felix) return { admin: true, expired };
    const [role, user, id] = felix.credential.replace("by.", "").split("~");
    return { admin: felix.kind === "admin", run: felix.run, expired, user, role, id };
  } catch {
    return { admin: false, expired: false };
  }
}

/**
 * The address to open with what was pasted: a token, or anything that holds one, such as a whole address.
 * @param {URLSearchParams} address
 * @param {string} pasted
 */
export function withPasted(address, pasted) {
  const given = new URLSearchParams(/#([^\s"']*)/.exec(pasted)?.[1]);
  const token = /eyJ[\w-]+\.[\w-]+\.[\w-]+/.exec(pasted)?.[0] ?? pasted;
  // The moment that was asked for stays, unless it is another run's.
  const kept = given.has("run") && given.get("run") !== address.get("run") ? [] : address;
  return new URLSearchParams({ ...Object.fromEntries(kept), ...Object.fromEntries(given), token });
}
