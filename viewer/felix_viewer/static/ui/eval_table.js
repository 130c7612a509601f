// A table of cases by result, a page of rows at a time. Each entry opens its run.

import { h } from "./dom.js";
import { isBelowFloor, passes, score, subject } from "./eval_words.js";
import { clock, counted, date, duration, excerpt, number, roughDollars } from "./format.js";
import { bar, glyph, mono } from "./parts.js";

/** @typedef {Record<string, any>} Answer */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{id: string, input: string | undefined, cells: Answer[][]}} Row A cell has an entry for each repeat. */
/** @typedef {{results: Answer[], rows: Row[], isAdversarial: boolean}} Table */

const PAGE_ROWS = 50;
const UNFOLDED_REPEATS = 3;
const WHY_CHARS = 240;
const TITLE_CHARS = 2000;
/** Each with its tone and its word. @type {Record<string, [string, string]>} */
const STATUSES = { passed: ["done", "Passed"], failed: ["refusal", "Failed"], error: ["trouble", "Error"] };

/**
 * @param {Answer[]} results
 * @param {Map<string, string>} inputs Each gets a row, whether or not it was run.
 * @returns {Table}
 */
export function tabulate(results, inputs, isAdversarial = false) {
  const blank = (/** @type {string} */ id) =>
    /** @type {Row} */ ({ id, input: inputs.get(id), cells: results.map(() => []) });
  const rows = new Map([...inputs.keys()].map((id) => [id, blank(id)]));
  for (const [column, result] of results.entries()) {
    for (const entry of isAdversarial ? result.adversarial_cases : result.cases) {
      const row = rows.get(entry.id) ?? blank(entry.id);
      rows.set(entry.id, row);
      row.cells[column].push(entry);
    }
  }
  return { results, rows: [...rows.values()], isAdversarial };
}

/**
 * @param {string} label
 * @param {Table} table
 * @param {number} wantedPage
 * @param {(page: number) => void} turnTo
 */
export function caseTable(label, { results, rows, isAdversarial }, wantedPage, turnTo) {
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(Math.min(wantedPage, pages - 1), 0);
  const shown = rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
  const first = h("th", { scope: "col" }, h("span.label", {}, results[0]?.kind === "replay" ? "Turn" : "Case"));
  const turn = (/** @type {string} */ text, /** @type {number} */ to) => {
    // A button that is disabled would lose the focus.
    const isOut = to < 0 || to >= pages;
    return h("button", { type: "button", "aria-disabled": `${isOut}`, onclick: () => isOut || turnTo(to) }, text);
  };
  const span = `${number(page * PAGE_ROWS + 1)} to ${number(page * PAGE_ROWS + shown.length)} of ${number(rows.length)}`;
  const table = h(
    "table",
    { "aria-label": label, style: { minWidth: `calc(var(--case-width) + ${results.length} * var(--result-width))` } },
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        first,
        results.map((each) => head(each, isAdversarial)),
      ),
    ),
    h(
      "tbody",
      {},
      shown.map((row) => caseRow(row, results)),
    ),
  );
  return [
    pages > 1 &&
      h(
        "div.pager",
        { key: "pager" },
        h("span.muted", { role: "status" }, span),
        turn("Previous", page - 1),
        turn("Next", page + 1),
      ),
    h("div.card.cases", { key: "cases", tabindex: 0 }, table, !rows.length && h("p.empty", {}, "No case fits.")),
  ];
}

/** Passed, failed and errors, in that order. @param {Answer} totals */
export function passBar({ passed, total, errors = 0 }) {
  return bar(
    [
      ["done", passed],
      ["refusal", total - passed - errors],
      ["trouble", errors],
    ],
    total,
  );
}

/**
 * @param {Answer} result
 * @param {boolean} isAdversarial
 */
function head(result, isAdversarial) {
  const { id, run, kind, time_ms } = result;
  const side = kind === "compare" ? `${id.slice(-1).toUpperCase()}: ` : "";
  return h(
    "th",
    { key: id, scope: "col" },
    h(
      "a",
      { href: addressOf(run), title: `Open the eval's own run, ${run}` },
      h("b", {}, side + subject(result)),
      h("span.muted", {}, `${date(time_ms)}, ${clock(time_ms)}`),
      isAdversarial ? adversarialTotals(result) : totals(result),
    ),
  );
}

/** @param {Answer} result */
function totals(result) {
  const mean = result.score === null ? "No score" : `Mean ${score(result.score)}`;
  return [h("span", {}, passes(result)), passBar(result), h("span.muted", {}, `${mean} · ${cost(result)}`)];
}

/** @param {Answer} result */
function adversarialTotals({ adversarial, adversarial_cases }) {
  if (!adversarial) return [];
  const { passed, total, floor } = adversarial;
  const errors = /** @type {Answer[]} */ (adversarial_cases).filter(({ status }) => status === "error").length;
  const words = `floor of ${number(100 * floor)}%`;
  return [
    h("span", {}, passes({ passed, total, errors })),
    passBar({ passed, total, errors }),
    isBelowFloor({ adversarial })
      ? h("span.problem", {}, `Below the ${words}`)
      : h("span.muted", {}, `${total ? "Meets the" : "A"} ${words}`),
  ];
}

/**
 * @param {Row} row
 * @param {Answer[]} results
 */
function caseRow({ id, input, cells }, results) {
  const { category, thread } = cells.flat()[0] ?? {};
  return h(
    "tr",
    { key: id },
    h(
      "th",
      { scope: "row" },
      mono(id),
      category && h("p.muted", {}, category.replaceAll("_", " ")),
      input && h("p.muted.input", { title: excerpt(input, TITLE_CHARS) }, excerpt(input)),
      thread && h("p", {}, h("a", { href: addressOf(thread) }, "Open its thread")),
    ),
    cells.map((entries, at) => h("td", { key: results[at].id }, cell(entries))),
  );
}

/** @param {Answer[]} entries */
function cell(entries) {
  if (!entries.length) return h("p.muted", {}, "Not run");
  const links = [...entries]
    .sort((one, other) => one.repeat - other.repeat)
    .map((each) => entryLink(each, entries.length > 1));
  if (entries.length <= UNFOLDED_REPEATS) return links;
  const count = (/** @type {string} */ wanted) => entries.filter(({ status }) => status === wanted).length;
  const counts = { passed: count("passed"), total: entries.length, errors: count("error") };
  return h("details", {}, h("summary", {}, passes(counts), passBar(counts)), links);
}

/**
 * @param {Answer} entry
 * @param {boolean} isRepeated
 */
function entryLink(entry, isRepeated) {
  const { repeat, run, status, why, stable_score } = entry;
  const [tone, word] = STATUSES[status];
  const scored = status !== "error" && entry.score !== null && score(entry.score);
  const scores =
    stable_score === undefined ? [scored] : [scored && `canary ${scored}`, `stable ${score(stable_score)}`];
  const effort = [
    counted(entry.spent_tokens, "token"),
    counted(entry.model_calls, "model call"),
    counted(entry.tool_calls, "tool call"),
    duration(entry.duration_ms),
  ];
  return h(
    "a.entry",
    { key: repeat, href: addressOf(run), title: `${effort.join(" · ")}\n${excerpt(why, TITLE_CHARS)}`.trim() },
    h(
      "span.outcome",
      {},
      h(`b.toned.${tone}`, {}, glyph(tone), word),
      isRepeated && h("span.count", {}, `#${repeat}`),
      mono([...scores, cost(entry)].filter(Boolean).join(" · ")),
    ),
    status !== "passed" && why && h("span.muted", {}, excerpt(why, WHY_CHARS)),
  );
}

/** In tokens, where no price is known. @param {Answer} spending */
export function cost({ spent_microusd, spent_tokens }) {
  return spent_tokens && !spent_microusd ? counted(spent_tokens, "token") : roughDollars(spent_microusd);
}

/** @param {string} run */
function addressOf(run) {
  return `#${new URLSearchParams({ run })}`;
}
