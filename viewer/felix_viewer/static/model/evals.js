// A tenant's datasets and the results of its evals. It asks again every few seconds, while their screen is on show.

/** @typedef {Record<string, any>} Answer */
/** @typedef {{name: string, kept: Answer | undefined, summaries: Answer[]}} Dataset Its summaries are newest first. */
/** @typedef {{results: Answer[], inputs: Map<string, string>, older: number}} Detail */

const LOOK_MS = 2000;
const PAGE_RESULTS = 4;

export class Evals {
  /** @type {Dataset[] | undefined} */
  all;
  /** It stays the same object until something in it changes. @type {Detail | undefined} */
  detail;
  /** The dataset that was asked for. @type {string | null} */
  name = null;
  /** Why what is on show may be out of date. */
  problem = "";
  /** What the detail was made from, by path. @type {Map<string, {timeMs: number, answer: Answer}>} */
  #fetched = new Map();
  #rest;
  #changed;
  #wanted = false;
  #limit = PAGE_RESULTS;
  #looks = 0;
  #timer = 0;

  /**
   * @param {import("./rest.js").Rest} rest
   * @param {() => void} changed
   */
  constructor(rest, changed) {
    this.#rest = rest;
    this.#changed = changed;
  }

  /**
   * @param {boolean} wanted
   * @param {string | null} name
   */
  want(wanted, name) {
    if (name !== this.name)
      [this.detail, this.problem, this.#limit, this.#fetched] = [undefined, "", PAGE_RESULTS, new Map()];
    [this.#wanted, this.name] = [wanted, name];
    this.look();
  }

  showOlder() {
    this.#limit = (this.detail?.results.length ?? 0) + PAGE_RESULTS;
    this.look();
  }

  /** An answer that a later look has overtaken is dropped. */
  async look() {
    const mine = ++this.#looks;
    clearTimeout(this.#timer);
    if (!this.#wanted) return;
    if (!document.hidden || !(this.name ? this.detail : this.all)) {
      const found = await this.#read(this.name).catch(({ message }) => ({ problem: message }));
      if (mine !== this.#looks) return;
      Object.assign(this, { problem: "" }, found);
      this.#changed();
    }
    this.#timer = setTimeout(() => this.look(), LOOK_MS);
  }

  /** @param {string | null} name */
  async #read(name) {
    const [summaries, kept] = await Promise.all(["evals", "datasets"].map((path) => this.#rest.json("GET", path)));
    const all = datasetsOf(summaries, kept);
    const dataset = all.find((each) => each.name.toLowerCase() === name?.toLowerCase());
    if (dataset) return { all, detail: await this.#detailOf(dataset) };
    return { all, detail: undefined, problem: name ? `There is no dataset called ${name}.` : "" };
  }

  /** @param {Dataset} dataset */
  async #detailOf({ kept, summaries }) {
    // The two sides of a comparison are shown together.
    const lastRun = summaries[this.#limit - 1]?.run;
    const shown = summaries.filter(({ kind, run }, at) => at < this.#limit || (kind === "compare" && run === lastRun));
    const [cases, ...results] = await Promise.all([
      kept && this.#fetch("datasets", kept.name, kept.time_ms),
      ...shown.map(({ id, time_ms }) => this.#fetch("evals", id, time_ms)),
    ]);
    const [before, inputs, older] = [this.detail, inputsOf(cases), summaries.length - shown.length];
    const stands =
      before?.inputs === inputs &&
      before.older === older &&
      before.results.length === results.length &&
      before.results.every((each, at) => each === results[at]);
    return stands ? before : { results, inputs, older };
  }

  /**
   * A result may be megabytes, so it is fetched again only if its time has changed.
   * @param {string} kind
   * @param {string} name
   * @param {number} timeMs
   */
  async #fetch(kind, name, timeMs) {
    const [fetched, path] = [this.#fetched, `${kind}/${encodeURIComponent(name)}`];
    const known = fetched.get(path);
    if (known?.timeMs === timeMs) return known.answer;
    const answer = await this.#rest.json("GET", path);
    fetched.set(path, { timeMs, answer });
    return /** @type {Answer} */ (answer);
  }
}

/** What the replays of a service's turns are listed under. @param {string} service */
export function liveTrafficOf(service) {
  return `${service} (live traffic)`;
}

/**
 * Those with results first, by their latest.
 * @param {Answer[]} summaries
 * @param {Answer[]} keptOnes
 */
function datasetsOf(summaries, keptOnes) {
  /** @type {Map<string, Dataset>} */
  const datasets = new Map();
  const named = (/** @type {string} */ name) => {
    const dataset = datasets.get(name.toLowerCase()) ?? { name, kept: undefined, summaries: [] };
    datasets.set(name.toLowerCase(), dataset);
    return dataset;
  };
  for (const summary of summaries) named(summary.dataset).summaries.push(summary);
  for (const kept of keptOnes) named(kept.name).kept = kept;
  return [...datasets.values()];
}

/** @type {Map<string, string>} */
const NO_INPUTS = new Map();
/** @type {WeakMap<Answer, Map<string, string>>} */
const INPUTS = new WeakMap();

/** Each case's input by its id. The same answer gives the same map. @param {Answer | undefined} dataset */
function inputsOf(dataset) {
  if (!dataset) return NO_INPUTS;
  const cases = /** @type {Answer[]} */ (dataset.cases);
  const inputs = INPUTS.get(dataset) ?? new Map(cases.map(({ id, input }) => [id, input]));
  INPUTS.set(dataset, inputs);
  return inputs;
}
