// The screens that stand in for a run. Each says what to do next.

import { readAddress, writeAddress } from "./address.js";
import { byId, h, render } from "./dom.js";
import { beginSignIn, OFFERS_SIGN_IN } from "./sign_in.js";
import { claimsOf, withPasted } from "./token.js";

/** @param {"notice" | "runs" | "glance" | "run"} screen */
export function showScreen(screen) {
  const { dataset } = document.documentElement;
  if (dataset.screen !== screen) dataset.screen = screen;
}

/** @param {import("../model/source.js").Connection} connection */
export function showWaiting({ state, progress }) {
  if (state === "down") {
    const next = advice("This page keeps trying. If the broker was stopped, start it:");
    return show(true, "The broker is not answering", next, command("up"));
  }
  const bar = h("progress", { value: state === "open" ? 1 : (progress ?? 0), "aria-label": "Loaded so far" });
  show(true, "Loading…", bar, advice("A long run takes longest the first time, when its whole log is read."));
}

/** @returns {undefined} */
export function showNoToken() {
  if (OFFERS_SIGN_IN) return void show(false, "Sign in to Felix", ...waysIn());
  show(false, "This page needs a token", advice("Get an address that has one, or paste a token below."), ...waysIn());
}

/**
 * @param {{message: string}} refusal
 * @returns {undefined}
 */
export function showSignInFailure({ message }) {
  show(false, "You are not signed in", advice(message), ...waysIn());
}

/**
 * @param {import("../model/source.js").Refusal} refusal
 * @param {string} token
 */
export function showRefusal({ code, message }, token) {
  const { admin, expired } = claimsOf(token);
  if (expired) {
    const next = OFFERS_SIGN_IN ? [] : [advice("Get a new address, or paste a new token.")];
    return show(false, "This token has expired", ...next, ...waysIn());
  }
  if (code === "denied" || code === "invalid")
    return show(false, "This token was refused", advice(message), ...waysIn());
  if (code === "conflict") {
    const address = new URLSearchParams({ run: readAddress().get("run") ?? "" });
    const open = () => {
      writeAddress(address);
      location.reload();
    };
    return show(
      false,
      "This run was deleted",
      advice(message),
      h("button.primary", { onclick: open }, "Open the new run"),
    );
  }
  const next = admin ? h("a", { href: "#" }, "See all runs") : command("run list");
  show(false, code === "not_found" ? "This run is not here" : "This run cannot be shown", advice(message), next);
}

/**
 * @param {boolean} busy
 * @param {string} title
 * @param {import("./dom.js").Child[]} content
 */
function show(busy, title, ...content) {
  render(byId("notice"), h("h1", {}, title), ...content);
  byId("notice").ariaBusy = `${busy}`;
  showScreen("notice");
}

/** @param {string} text */
function advice(text) {
  return h("p", {}, text);
}

/** @param {string} words */
function command(words) {
  return h("pre", {}, `agents-tool ${words}`);
}

function waysIn() {
  const address = readAddress();
  // Anyone can write an address, and this command is made to be pasted into a shell.
  const run = /^\w[\w-]*$/.exec(address.get("run") ?? "")?.[0] ?? "RUN";
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    location.replace(`#${withPasted(address, /** @type {HTMLInputElement} */ (byId("token")).value)}`);
  };
  const field = h("input", {
    id: "token",
    type: "password",
    required: "",
    autocomplete: "off",
    placeholder: "Token, or an address that has one",
    "aria-label": "Token",
  });
  const onclick = () => beginSignIn(readAddress()).catch(showSignInFailure);
  const form = h("form", { onsubmit }, field, h(OFFERS_SIGN_IN ? "button" : "button.primary", {}, "Open"));
  if (!OFFERS_SIGN_IN) return [command(`view ${run}`), form];
  return [h("button.primary", { type: "button", onclick }, "Sign in"), advice("Or paste a token."), form];
}
