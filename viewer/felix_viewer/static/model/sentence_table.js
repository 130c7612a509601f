// The broker's table of sentences and tones, which the document holds. `felix_broker/core/sentences.py` explains it.

/** @typedef {string | Part[] | {[conditions: string]: Part}} Part */

/**
 * @type {{
 *   sentences: Record<string, [string, ...Part[]]>,
 *   marks: Record<string, Record<string, string>>,
 *   search: {bytes: number, unshown: string, message: string, envelope: string},
 * }}
 */
const table = JSON.parse(document.getElementById("sentences")?.textContent ?? "");
const MARKS = new Map(Object.entries(table.marks));
export const SENTENCES = new Map(Object.entries(table.sentences));
/** Which of a record's fields hold words. `felix_viewer/search.py` explains them. */
export const SEARCH_RULES = table.search;

/** @param {string} tone */
export function marksWith(tone) {
  return new Set([...SENTENCES].filter(([, [its]]) => its === tone).map(([name]) => name));
}

/**
 * A record's kind, except that troubles which share a kind with ordinary records get names of their own.
 * @param {import("./outline.js").LogRecord} record
 */
export function mark(record) {
  return choose(MARKS.get(record.kind) ?? {}, record) ?? record.kind;
}

/**
 * The first option whose conditions all hold.
 * @template T
 * @param {Record<string, T>} options
 * @param {Record<string, any>} record
 */
export function choose(options, record) {
  const holds = (/** @type {string} */ condition) => {
    const [field, wanted] = condition.split("=");
    if (wanted) return `${record[field]}` === wanted.replace(/{(\w+)}/, (_, other) => record[other]);
    return !field || ![undefined, null, false, ""].includes(record[field]);
  };
  return Object.entries(options).find(([conditions]) => conditions.split(" ").every(holds))?.[1];
}
