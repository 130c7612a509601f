// Messages, newest first, and the form from which an operator writes.

import { h, render } from "./dom.js";
import { clock } from "./format.js";
import { messageForm } from "./forms.js";
import { empty, line, menu, mono, row } from "./parts.js";
import { audience, quoteOf, toneOf } from "./sentences.js";

/** @typedef {import("./page.js").Page} Page */

/** @type {import("./side.js").Tab} */
export function messagesTab({ page, list, bottom }) {
  let to = "*";
  const choose = (/** @type {string} */ chosen) => {
    to = chosen;
    page.update();
  };
  return () => {
    const kinds = ["message_sent", "message_posed"];
    const offsets = page.player.outline.find({ kinds }, { from: list.newest, limit: list.reach });
    const otherwise = empty(
      "No messages yet",
      "What agents tell and ask each other shows here, under the real sender's name.",
    );
    list.show(offsets, (offset) => messageRow(page, offset), otherwise);
    render(bottom, page.may("message.send") && messageForm(page, { to }, recipients(page, to, choose)));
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

/**
 * @param {Page} page
 * @param {string} to
 * @param {(to: string) => void} choose
 */
function recipients(page, to, choose) {
  const { runState, viewer } = page.player;
  const others = [...runState.agents.values()].filter(({ name, revoked }) => name !== viewer.name && !revoked);
  const options = [...new Set(["*", ...others.map(({ name }) => name), to])].map((name) => [
    name,
    `To ${audience(name)}`,
  ]);
  return menu("Recipient", options, to, choose);
}
