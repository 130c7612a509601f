// A record's texts, whether they are in the record or in an artifact.

import { Refusal } from "../model/source.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { indented, spelled } from "./json_text.js";
import { button, part } from "./parts.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("../model/outline.js").LogRecord} LogRecord */

const FETCHED_UNASKED_BYTES = 1024 * 1024;
const SHOWN_CHARS = 20_000;
/** These are data, or shown as they are stored, and so stay JSON. */
const RAW = ["value", "text", "prompt", "response"];

/**
 * The whole text, or else what to show in its place.
 * @param {Pick<Page, "choices" | "texts">} page
 * @param {Record<string, any> | undefined} record
 * @param {string} field
 * @param {string} [run] If the record is not of the run on display.
 * @returns {string | import("./dom.js").Leaf[]}
 */
export function textOf(page, record, field, run) {
  if (!record) return [h("p.muted", {}, "Loading…")];
  const ref = record[`${field}_ref`];
  if (!ref) return record[field] ?? "";
  const [bytes, preview] = [record[`${field}_bytes`], h("pre.text", {}, `${record[`${field}_preview`] ?? ""}…`)];
  if (bytes > FETCHED_UNASKED_BYTES && !page.choices.get(ref)) {
    return [preview, button(`Load all ${counted(bytes, "byte")}`, () => page.choices.set(ref, 1))];
  }
  const text = page.texts.get(ref, run);
  if (typeof text === "string") return text;
  return [preview, h("p.muted", {}, text instanceof Refusal ? text.message : `Loading ${counted(bytes, "byte")}…`)];
}

/**
 * A titled text, or nothing if the record has none.
 * @param {Page} page
 * @param {string} title
 * @param {LogRecord | undefined} record
 * @param {string} field
 */
export function textPart(page, title, record, field) {
  const block = textBlock(page, record, field);
  return block && part(title, block);
}

/**
 * @param {Page} page
 * @param {LogRecord | undefined} record
 * @param {string} field
 */
export function textBlock(page, record, field) {
  const text = record && textOf(page, record, field);
  if (!text) return undefined;
  if (typeof text !== "string") return text;
  const name = `${record.offset} ${field}`;
  const limit = page.choices.get(name) ?? SHOWN_CHARS;
  const left = text.length - limit;
  const readable = RAW.includes(field) ? indented : spelled;
  return [
    h("pre.text", { tabindex: 0 }, left > 0 ? text.slice(0, limit) : readable(text)),
    left > 0 && button(`Show more (${counted(left, "character")} left)`, () => page.choices.set(name, limit * 5)),
  ];
}
