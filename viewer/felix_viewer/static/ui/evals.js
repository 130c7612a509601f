// The Evals screen: all the datasets, or one with its cases by version.

import { h } from "./dom.js";
import { caseTable, cost, passBar, tabulate } from "./eval_table.js";
import { differenceLine, isBelowFloor, passes, score, subject, verdict } from "./eval_words.js";
import { clock, counted, date, number } from "./format.js";
import { button, empty, line, menu, mono, pill, searchBox } from "./parts.js";

/** @typedef {import("../model/evals.js").Detail} Detail */
/** @typedef {import("./eval_table.js").Table} Table */
/** @typedef {import("./eval_table.js").Row} Row */
/** @typedef {{key: string, label: string, lead: import("./dom.js").Child, table: Table}} Section */

const FILTERS = [
  ["", "All cases"],
  ["unpassed", "Those that did not pass"],
];
const MODEL_LABELLED = "This set is model-labelled: a model wrote its cases, and what counts as passing each.";

export class EvalsView {
  #evals;
  #draw;
  /** @type {WeakMap<Detail, Section[]>} */
  #sections = new WeakMap();
  /** The dataset to which the search, the filter and the pages belong. @type {string | null} */
  #name = null;
  #query = "";
  #filter = "";
  /** @type {Map<string, number>} */
  #pages = new Map();

  /**
   * @param {import("../model/evals.js").Evals} evals
   * @param {() => void} draw
   */
  constructor(evals, draw) {
    this.#evals = evals;
    this.#draw = draw;
  }

  sheet() {
    const { name, all, detail, problem } = this.#evals;
    // Without a detail the search box goes, and what was typed in it.
    if (name !== this.#name || !detail)
      [this.#name, this.#query, this.#filter, this.#pages] = [name, "", "", new Map()];
    const warning = problem && h("p.problem", { role: "alert", key: "problem" }, problem);
    if (name && detail) return [warning, this.#dataset(name, detail)];
    const none = empty("No evals yet", "Run one with ", h("code", {}, "agents-run eval TARGET CASES"), ".");
    const list = !name && all && h("div.card", { key: "all" }, all.length ? all.map(datasetRow) : none);
    return [h("header", { key: "title" }, h("h1", {}, name ?? "Evals")), warning, list];
  }

  /**
   * @param {string} name
   * @param {Detail} detail
   */
  #dataset(name, detail) {
    const sections = this.#sections.get(detail) ?? sectionsOf(detail);
    this.#sections.set(detail, sections);
    const { results, older } = detail;
    const command = h("code", {}, `agents-run eval TARGET ${name}`);
    return h(
      "div.dataset",
      { key: name },
      h(
        "header",
        {},
        h("h1", {}, name),
        !results.length && h("p.muted", {}, "No results yet. Get one with ", command, "."),
      ),
      h(
        "div.finding",
        { role: "search" },
        searchBox("Find a case", (text) => this.#narrow(text, this.#filter)),
        results.length > 0 && menu("Which cases", FILTERS, this.#filter, (filter) => this.#narrow(this.#query, filter)),
        older > 0 && button(`Show older results (${number(older)})`, () => this.#evals.showOlder()),
      ),
      sections.map((each) => this.#section(each)),
    );
  }

  /** @param {Section} section */
  #section({ key, label, lead, table }) {
    const rows = table.rows.filter((row) => this.#fits(row));
    const turnTo = (/** @type {number} */ page) => {
      this.#pages.set(key, page);
      this.#draw();
    };
    return h(
      "section",
      { key },
      h("h2.label", {}, label),
      lead,
      caseTable(label, { ...table, rows }, this.#pages.get(key) ?? 0, turnTo),
    );
  }

  /** @param {Row} row */
  #fits({ id, input = "", cells }) {
    if (this.#filter && cells.every((entries) => entries.every(({ passed }) => passed))) return false;
    return !this.#query || `${id} ${input}`.toLowerCase().includes(this.#query);
  }

  /**
   * @param {string} query
   * @param {string} filter
   */
  #narrow(query, filter) {
    [this.#query, this.#filter, this.#pages] = [query, filter, new Map()];
    this.#draw();
  }
}

/**
 * No two replays have the same turns, so each has a table of its own.
 * @param {Detail} detail
 * @returns {Section[]}
 */
function sectionsOf({ results, inputs }) {
  const replays = results.filter(({ kind }) => kind === "replay");
  const others = results.filter(({ kind }) => kind !== "replay");
  const withCases = others.filter(({ cases }) => cases.length);
  const attacked = others.filter(({ adversarial_cases }) => adversarial_cases?.length);
  const verdicts = others.filter(({ difference }) => difference).map((each) => comparison(each, others));
  return [
    (withCases.length > 0 || inputs.size > 0) && {
      key: "cases",
      label: "Cases",
      lead: verdicts,
      table: tabulate(withCases, inputs),
    },
    attacked.length > 0 && {
      key: "adversarial",
      label: "Adversarial cases",
      lead: h("p.muted", {}, MODEL_LABELLED),
      table: tabulate(attacked, new Map(), true),
    },
    ...replays.map((each) => ({
      key: `replay ${each.id}`,
      label: `Real turns replayed through ${subject(each)}`,
      lead: each.difference && differenceLine(each),
      table: tabulate([each], new Map()),
    })),
  ].filter((section) => section !== false);
}

/**
 * @param {Record<string, any>} second
 * @param {Record<string, any>[]} results
 */
function comparison(second, results) {
  const first = results.find(({ id }) => id === `${second.run}-a`);
  return differenceLine(second, h("span", {}, first && `A: ${subject(first)}, `, `B: ${subject(second)}`));
}

/** @param {import("../model/evals.js").Dataset} dataset */
function datasetRow({ name, kept, summaries }) {
  const [latest] = summaries;
  const props = { key: name, href: `#${new URLSearchParams({ view: "evals", dataset: name })}` };
  const below = latest && isBelowFloor(latest) && pill("refusal", "Below adversarial floor");
  const title = line(h("b", {}, mono(name)), below || (latest?.difference && verdict(latest.difference)));
  if (!latest) {
    const facts = `${counted(kept?.cases, "case")} · No results yet`;
    return h("a.run-row.space-row", props, h("div", {}, title, h("p.clip.muted", {}, facts)));
  }
  const totals = latest.total ? latest : (latest.adversarial ?? latest);
  const facts = [
    subject(latest),
    latest.score !== null && `mean ${score(latest.score)}`,
    `${date(latest.time_ms)}, ${clock(latest.time_ms)}`,
    counted(summaries.length, "result"),
  ];
  return h(
    "a.run-row",
    props,
    h("div", {}, title, h("p.clip.muted", {}, facts.filter(Boolean).join(" · "))),
    h("div.gauge", {}, h("div.figures", {}, passes(totals)), passBar(totals)),
    mono(cost(latest)),
  );
}
