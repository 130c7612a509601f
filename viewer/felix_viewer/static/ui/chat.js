// The chat box of the Services screen.

import { entered, h } from "./dom.js";
import { dollars } from "./format.js";
import { submitOnEnter } from "./forms.js";
import { button, empty } from "./parts.js";

/** @type {Record<string, string>} */
const UNDER_WAY = { sending: "Sending…", waiting: "Waiting for a runner…", running: "Working…" };

/**
 * @param {import("../model/chat.js").Chat} chat
 * @param {() => void} startAfresh
 */
export function chatBox(chat, startAfresh) {
  const { run, open, turns } = chat;
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    chat.send();
  };
  const oninput = (/** @type {Event} */ event) => {
    chat.draft = entered(event);
  };
  const typing = { "aria-label": "Message", placeholder: "Message", rows: 2, onkeydown: submitOnEnter };
  return h(
    "section.card.chat",
    { "aria-label": "Try it" },
    h(
      "header",
      {},
      h("h2.label", {}, "Try it"),
      run && h("a", { href: `#${new URLSearchParams({ run })}` }, "Open its run"),
      turns.length > 0 && !open && button("New thread", startAfresh),
    ),
    h(
      "div.said-so-far",
      { role: "log", tabindex: 0 },
      turns.length
        ? h("div", {}, turns.flatMap(exchange))
        : empty("Say something", "It is a real thread, and is paid for from the service's budget."),
    ),
    h(
      "form.compose",
      { onsubmit },
      h("textarea", { ...typing, value: chat.draft, oninput }),
      open
        ? h("button", { key: "stop", type: "button", onclick: () => chat.stop() }, "Stop")
        : h("button.primary", { key: "send", type: "submit" }, "Send"),
    ),
  );
}

/** @param {import("../model/chat.js").Turn} turn */
function exchange(turn) {
  return [h("p.asked", {}, turn.input), h("div.answered", {}, turn.text && h("p", {}, turn.text), standing(turn))];
}

/** @param {import("../model/chat.js").Turn} turn */
function standing({ status, error, version, variant, usage }) {
  if (status === "cancelled") return h("small.muted", {}, "Stopped.");
  if (error) return h("small.problem", {}, error.message);
  if (status === "approval") {
    const link = h("a", { href: "#view=needs" }, "Decide it");
    return h("small.muted", {}, "A call waits for approval. ", link);
  }
  const which = `Version ${version}${variant === "canary" ? ", the canary" : ""}`;
  return h("small.muted", {}, UNDER_WAY[status] ?? `${which} · ${dollars(usage.microusd)}`);
}
