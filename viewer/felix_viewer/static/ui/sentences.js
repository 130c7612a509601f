// Renders a record's sentence from the broker's table, in the same words as `felix_broker/core/wording.py`.

import { choose, mark, SENTENCES } from "../model/sentence_table.js";
import { h } from "./dom.js";
import { counted, dollars, duration, excerpt, listed, number } from "./format.js";
import { gist } from "./json_text.js";

/** @typedef {import("../model/outline.js").LogRecord} LogRecord */
/** @typedef {import("./dom.js").Leaf} Leaf */

/** The built-in agent that lands a backlog's changes. */
export const BACKLOG = "backlog";
const QUOTED_FIELDS = ["goal", "value", "body", "question", "answer", "reason", "note", "result", "arguments"];
const QUOTE_CHARS = 120;
const TEXT_CHARS = 200;
const ENDLESS_MS = 7 * 86_400_000;
const COLOURED_TONES = ["refusal", "trouble", "message", "done", "work"];
/** @type {Record<string, (value: any) => string>} */
const EMPHASISED = { "": String, list: listed, dollars, audience, scope: (scope) => scope.replace("/", " ") };

/** @param {string} kind A record's `mark`. */
export function toneOf(kind) {
  return COLOURED_TONES.find((tone) => tone === SENTENCES.get(kind)?.[0]) ?? "plain";
}

/**
 * Tasks go by their titles here. The start of some JSON tells a reader nothing, so of a call only its gist is quoted.
 * @param {LogRecord} record
 * @param {import("../model/outline.js").Outline} outline
 */
export function sentence(record, outline) {
  const [task, on] = [record.task, record.on].map((id) => outline.task(id)?.title ?? id);
  /** @type {LogRecord} */
  const shown = { ...record, task, on, title: "" };
  for (const field of QUOTED_FIELDS.flatMap((name) => [name, `${name}_preview`])) {
    if (!/^\s*[[{]\s*["{}]/.test(record[field])) continue;
    shown[field] = record.tool && /^(arguments|question)/.test(field) ? gist(record[field]) : "";
  }
  return words(shown);
}

/** @param {LogRecord} record */
export function words(record) {
  const known = { ...record, by: record.by ?? "The broker" };
  try {
    const parts = SENTENCES.get(mark(record))?.slice(1);
    if (parts) return render(parts, known);
  } catch (error) {
    // A broker of another version may give a known kind other fields.
    if (!(error instanceof TypeError)) throw error;
  }
  return render("{by} recorded {kind}", known);
}

/** The start of a record's text. @param {LogRecord} record */
export function quoteOf(record) {
  return excerpt(QUOTED_FIELDS.map((field) => record[field] ?? record[`${field}_preview`]).find(Boolean) ?? "");
}

/** Whether it is a backlog's request to land a change. @param {Record<string, any>} asked */
export function isLanding({ by, tool }) {
  return by === BACKLOG && tool === "merge";
}

/** Who asks a person for what. @param {Record<string, any>} asked An `approval_asked` record, or a need. */
export function request({ by, tool }) {
  const wish = isLanding({ by, tool }) ? " wants to land a change" : ` wants to use ${tool}`;
  return [h("b", {}, by), tool ? wish : " asks"];
}

/** @param {string} to */
export function audience(to) {
  return to === "*" ? "everyone" : to.replace(/^role:/, "every ");
}

/**
 * @param {import("../model/sentence_table.js").Part} part
 * @param {LogRecord} record
 * @returns {Leaf[]}
 */
function render(part, record) {
  if (Array.isArray(part)) return part.flatMap((inner) => render(inner, record));
  if (typeof part !== "string") return render(choose(part, record) ?? "", record);
  return part.split(/[{}]/).flatMap((piece, at) => (at % 2 ? fill(piece, record) : piece));
}

/**
 * @param {string} slot
 * @param {LogRecord} record
 * @returns {Leaf | Leaf[]}
 */
function fill(slot, record) {
  const [field, format = "", ...noun] = slot.split(/[: ]/);
  const value = record[field];
  if (format === "quote") {
    const [text, size] = [excerpt(value || record[`${field}_preview`] || "", QUOTE_CHARS), record[`${field}_bytes`]];
    return [size !== undefined && ` (${counted(size, "byte")})`, text && ": ", text && h("q", {}, text)];
  }
  if (value === undefined) throw new TypeError(`The record has no ${field}.`);
  if (format === "count") return noun.length ? counted(value.length ?? value, noun.join(" ")) : number(value);
  if (format === "term") return value - record.time_ms < ENDLESS_MS && ` for ${duration(value - record.time_ms)}`;
  if (format === "wait") return duration(value - record.time_ms);
  return format === "text" ? excerpt(`${value}`, TEXT_CHARS) : h("b", {}, EMPHASISED[format](value));
}
