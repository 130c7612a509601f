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

/**
 * What a token says about itself, which proves nothing: the gateway decides.
 * @param {string} token
 * @returns {{admin: boolean, run?: string, expired: boolean}}
 */
export function claimsOf(token) {
  try {
    const { felix, exp } = JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
    return { admin: felix.kind === "admin", run: felix.run, expired: exp * 1000 <= Date.now() };
  } catch {
    return { admin: false, expired: false };
  }
}
