// What waits for a person now, wherever the playhead is, in every run that the token reaches.

import { orRefusal, Refusal } from "./source.js";

/** @typedef {Record<string, any>} RunSummary As `run show` describes it. */
/** @typedef {{need: "approval" | "question" | "budget" | "dead", may: boolean, [field: string]: any}} Need */

const REFRESH_MS = 1900;
/** To list a run's needs the broker has to load it. */
const RUNS_LISTED = 20;

/** @param {RunSummary} run */
export function countOf({ ended, waiting, tasks }) {
  return ended || !waiting ? 0 : waiting.approvals + waiting.questions + waiting.budgets + tasks.dead;
}

/** Fires `change` after each look. The counts are always kept up, and the lists while they are `wanted`. */
export class Needs extends EventTarget {
  /** @type {RunSummary[] | undefined} */
  runs;
  /** @type {Map<string, {offset: number, created_ms: number, needs: Need[]} | Refusal>} */
  lists = new Map();
  /** @type {Refusal | undefined} */
  refusal;

  #wanted = false;
  #looking = false;
  #again = false;
  #lookedMs = -Infinity;
  #source;

  /**
   * @param {import("./socket_source.js").SocketSource} source
   * @param {() => boolean} [hasNews] Whether there is reason to look at once.
   */
  constructor(source, hasNews = () => false) {
    super();
    this.#source = source;
    source.onpulse = () => {
      if (!this.#looking && (hasNews() || performance.now() - this.#lookedMs > REFRESH_MS)) this.look();
    };
  }

  get count() {
    return (this.runs ?? []).reduce((sum, run) => sum + countOf(run), 0);
  }

  /** The runs that have any, oldest first, so that none moves under the pointer as another asks for more. */
  get needy() {
    return (this.runs ?? []).filter(countOf).sort((one, other) => one.created_ms - other.created_ms);
  }

  /** Those among them whose needs are listed: the ones that asked last. */
  get listed() {
    return this.needy.sort((one, other) => other.alerted_ms - one.alerted_ms).slice(0, RUNS_LISTED);
  }

  /** @param {boolean} wanted */
  want(wanted) {
    const begins = wanted && !this.#wanted;
    this.#wanted = wanted;
    if (begins) this.look();
  }

  /** @param {string} [changed] A run that has just been acted on, which its summary may not show yet. */
  async look(changed) {
    const list = this.lists.get(changed ?? "");
    if (list && !(list instanceof Refusal)) list.offset = 0;
    this.#again = true;
    if (this.#looking) return;
    this.#looking = true;
    while (this.#again && !this.refusal) {
      [this.#again, this.#lookedMs] = [false, performance.now()];
      const runs = await orRefusal(this.#source.runs());
      if (runs instanceof Refusal) this.refusal = runs;
      else this.runs = runs;
      this.dispatchEvent(new Event("change"));
      for (const run of this.#wanted ? this.listed : []) await this.#list(run);
    }
    this.#looking = false;
  }

  /** @param {RunSummary} summary */
  async #list({ run, offset, created_ms }) {
    const last = this.lists.get(run);
    const known = last instanceof Refusal || last?.created_ms !== created_ms ? undefined : last;
    if (known?.offset === offset) return;
    const list = await orRefusal(this.#source.command("need_list", {}, run));
    if (!(list instanceof Refusal)) this.lists.set(run, { ...list, created_ms });
    // Through an outage the last list stands, under the banner that says so.
    else if (!known || !["unavailable", "unsent"].includes(list.code)) this.lists.set(run, list);
    this.dispatchEvent(new Event("change"));
  }
}
