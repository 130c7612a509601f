// Messages, newest first, and the form from which an operator writes.

import { Refusal } from "../model/source.js";
import { h, render } from "./dom.js";
import { clock } from "./format.js";
import { orRefusal } from "./page.js";
import { empty, line, menu, mono, row } from "./parts.js";
import { audience, quoteOf, toneOf } from "./sentences.js";

/** @typedef {import("./page.js").Page} Page */

/** @type {import("./side.js").Tab} */
export function messagesTab({ page, list, bottom }) {
  const composer = new Composer(page);
  return () => {
    const kinds = ["message_sent", "message_posed"];
    const offsets = page.player.outline.find({ kinds }, { from: list.newest, limit: list.reach });
    const otherwise = empty(
      "No messages yet",
      "What agents tell and ask each other shows here, under the real sender's name.",
    );
    list.show(offsets, (offset) => messageRow(page, offset), otherwise);
    render(bottom, page.may("message.send") && composer.form());
  };
}

/**
 * @param {Page} page
 * @param {number} offset
 */
function messageRow(page, offset) {
  const { outline, runState } = page.player;
  const record = page.record(offset);
  const tone = toneOf(outline.kindAt(offset));
  const note = record?.posing_as ? `posing as ${record.posing_as}` : runState.questions.has(offset) && "awaits a reply";
  const route = record && [
    h("b", {}, record.by),
    ` → ${audience(record.to)} `,
    note && h(`span.toned.${tone}`, {}, note),
  ];
  const time = h("span.muted", {}, mono(clock(outline.time[offset])));
  return row(
    page,
    { type: "record", id: `${offset}` },
    tone,
    line(route ?? "…", time),
    line(record && quoteOf(record)),
  );
}

export class Composer {
  #to = "*";
  #problem = "";
  #sending = false;
  #page;

  /** @param {Page} page */
  constructor(page) {
    this.#page = page;
  }

  /** @param {{to: string, reply_to: number}} [question] The one to answer. Without it, the form asks whom to write to. */
  form(question) {
    const { runState, viewer } = this.#page.player;
    const others = [...runState.agents.values()].filter(({ name, revoked }) => name !== viewer.name && !revoked);
    const names = [...new Set(["*", ...others.map(({ name }) => name), this.#to])];
    const options = names.map((name) => [name, `To ${audience(name)}`]);
    const label = question ? `Reply to ${question.to}` : "Message";
    const onsubmit = (/** @type {SubmitEvent} */ event) => {
      event.preventDefault();
      this.#send(/** @type {HTMLFormElement} */ (event.target), question ?? { to: this.#to });
    };
    const choose = (/** @type {string} */ to) => {
      this.#to = to;
      this.#page.update();
    };
    return h(
      "form.compose",
      { key: "compose", onsubmit },
      h("textarea", {
        rows: 2,
        required: "",
        "aria-label": label,
        placeholder: `${label} as ${viewer.name}`,
        onkeydown: submitOnEnter,
      }),
      question ? h("span") : menu("Recipient", options, this.#to, choose),
      h("button.primary", { disabled: this.#sending }, "Send"),
      h("p.problem", { role: "alert" }, this.#problem),
    );
  }

  /**
   * @param {HTMLFormElement} form
   * @param {{to: string}} address
   */
  async #send(form, address) {
    if (this.#sending) return;
    const field = /** @type {HTMLTextAreaElement} */ (form.querySelector("textarea"));
    const body = field.value;
    this.#sending = true;
    this.#page.update();
    const answer = await orRefusal(this.#page.player.source.command("message_send", { ...address, body }));
    this.#sending = false;
    this.#problem = answer instanceof Refusal ? answer.message : "";
    this.#page.update();
    if (answer instanceof Refusal) return;
    if (field.value === body) field.value = "";
    this.#page.toast(`Sent to ${audience(address.to)}.`);
    this.#page.player.goLive();
  }
}

/** @param {KeyboardEvent} event */
function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  /** @type {HTMLTextAreaElement} */ (event.target).form?.requestSubmit();
}
