// A record's texts, whether they are in the record or in an artifact.

import { Refusal } from "../model/source.js";
import { h } from "./dom.js";
import { counted, readable } from "./format.js";
import { button, part } from "./parts.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("../model/outline.js").LogRecord} LogRecord */

const FETCHED_UNASKED_BYTES = 1024 * 1024;
const SHOWN_CHARS = 20_000;

/**
 * The whole text, or else what to show in its place.
 * @param {Page} page
 * @param {LogRecord | undefined} record
 * @param {string} field
 * @returns {string | import("./dom.js").Leaf[]}
 */
export function textOf(page, record, field) {
  if (!record) return [h("p.muted", {}, "Loading…")];
  const ref = record[`${field}_ref`];
  if (!ref) return record[field] ?? "";
  const [bytes, preview] = [record[`${field}_bytes`], h("pre.text", {}, `${record[`${field}_preview`] ?? ""}…`)];
  if (bytes > FETCHED_UNASKED_BYTES && !page.choices.has(ref)) {
    return [preview, button(`Load all ${counted(bytes, "byte")}`, () => page.choose(ref, 1))];
  }
  const text = page.artifact(ref);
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
  return [
    h("pre.text", { tabindex: 0 }, left > 0 ? text.slice(0, limit) : readable(text)),
    left > 0 && button(`Show more (${counted(left, "character")} left)`, () => page.choose(name, limit * 5)),
  ];
}
