// Finds an export's records by the words that the page shows of them, as `felix_viewer/search.py` does on the gateway.

import { SEARCH_RULES } from "../model/sentence_table.js";
import { unescaped } from "./json_text.js";
import { words } from "./sentences.js";

/** @typedef {import("../model/outline.js").LogRecord} LogRecord */

const [UNSHOWN, MESSAGE, ENVELOPE] = [SEARCH_RULES.unshown, SEARCH_RULES.message, SEARCH_RULES.envelope].map(
  (pattern) => new RegExp(pattern),
);

/**
 * Returns a test to give records from the newest to the oldest.
 * @param {string} text
 * @param {import("../model/embedded_source.js").EmbeddedRun} run
 */
export function matcher(text, { records, artifacts }) {
  const wanted = plain(text).replace(/^"([^"]+)"$/, "$1");
  const titles = new Map(records.filter((each) => each.title).map(({ task, title }) => [task, title]));
  const holds = (/** @type {string[]} */ texts) => {
    const all = texts.join("\0");
    return plain(all).includes(wanted) || (all.includes("\\") && plain(unescaped(all)).includes(wanted));
  };
  /** @type {Map<string, boolean>} */
  const verdicts = new Map();
  /** @param {[string, string, number]} artifact */
  const artifactFits = ([field, ref, bytes]) => {
    if (!verdicts.has(ref))
      verdicts.set(ref, bytes <= SEARCH_RULES.bytes && holds(wordsIn(field, artifacts[ref] ?? "")));
    return verdicts.get(ref);
  };
  return (/** @type {LogRecord} */ record) => {
    // A text is found at the record that holds it, and not again where it was stored.
    if (record.kind === "artifact_stored" && verdicts.has(record.ref)) return false;
    const [task, on] = [record.task, record.on].map((id) => titles.get(id) ?? id);
    const sentence = words({ ...record, task, on, title: "" }).map((leaf) => {
      if (!leaf || typeof leaf === "string") return leaf || "";
      return leaf.tag === "q" ? `"${leaf.children[0]}"` : leaf.children[0];
    });
    return artifactsOf(record).map(artifactFits).includes(true) || holds([sentence.join(""), ...valuesOf(record)]);
  };
}

/**
 * @param {LogRecord} record
 * @returns {[string, string, number][]}
 */
function artifactsOf(record) {
  if (record.kind === "artifact_stored") return [["stored", record.ref, record.bytes]];
  const fields = Object.keys(record).flatMap((name) => /^(.*)_ref$/.exec(name)?.[1] ?? []);
  return fields.map((field) => [field, record[`${field}_ref`], record[`${field}_bytes`]]);
}

/** @param {LogRecord} record */
function valuesOf(record) {
  return Object.entries(record).flatMap(([name, value]) => {
    if (Array.isArray(value)) return value.filter((each) => typeof each === "string");
    return typeof value === "string" && !UNSHOWN.test(name) ? wordsIn(name, value) : [];
  });
}

/**
 * @param {string} field
 * @param {string} text
 */
function wordsIn(field, text) {
  try {
    return MESSAGE.test(field) ? said(JSON.parse(text)) : [text];
  } catch {
    return [text];
  }
}

/**
 * @param {unknown} value
 * @returns {string[]}
 */
function said(value) {
  if (typeof value !== "object") return typeof value === "string" ? [value] : [];
  return Object.entries(value ?? {}).flatMap(([key, each]) => (ENVELOPE.test(key) ? [] : said(each)));
}

/** @param {string} text */
function plain(text) {
  return text.toLowerCase().replace(/[“”]/g, '"').replace(/\s+/g, " ").trim();
}
