// A record in a list.

import { replyMessage } from "../model/messages.js";
import { h } from "./dom.js";
import { clock, costOf, excerpt, number } from "./format.js";
import { gist } from "./json_text.js";
import { line, mono, row } from "./parts.js";
import { sentence, toneOf } from "./sentences.js";

/** @typedef {import("./page.js").Page} Page */

const REPLY_FETCHED_BYTES = 256 * 1024;
/** @type {WeakMap<object, import("./dom.js").Shape>} Or every row's reply would be parsed at every frame. */
const REPLY_LINES = new WeakMap();

/**
 * @param {Page} page
 * @param {number} offset
 */
export function recordRow(page, offset) {
  const { outline, offset: playhead } = page.player;
  const record = page.record(offset);
  const kind = `${record?.kind ?? outline.kindAt(offset)}${offset > playhead ? " · after the playhead" : ""}`;
  const said = record?.kind === "model_call" ? replyLine(page, record) : line(record ? sentence(record, outline) : "…");
  const stamp = line(mono(`#${number(offset)} ${kind}`), mono(clock(outline.time[offset])));
  return row(page, { type: "record", id: `${offset}` }, toneOf(outline.kindAt(offset)), said, stamp);
}

/**
 * @param {Page} page
 * @param {import("../model/outline.js").LogRecord} record
 */
function replyLine(page, record) {
  const known = REPLY_LINES.get(record);
  if (known) return known;
  const { by, model, code, response_ref, response_bytes } = record;
  const response = response_ref
    ? response_bytes <= REPLY_FETCHED_BYTES && page.texts.get(response_ref)
    : record.response;
  const { text = "", uses = [] } = typeof response === "string" ? replyMessage(response, record) : {};
  const calls = uses.map((use) => `${use.name} ${gist(use.arguments)}`.trim()).join(", ");
  const words = /^\s*\{/.test(text) ? gist(text) : excerpt(text.slice(0, 1000));
  const verb = code
    ? `'s call failed (${code})`
    : words
      ? " said"
      : calls
        ? ` called for ${calls}`
        : ` called ${model}`;
  const shape = line([h("b", {}, by), verb, words && ": ", words && h("q", {}, words)], mono(costOf(record)));
  if (typeof response === "string") REPLY_LINES.set(record, shape);
  return shape;
}
