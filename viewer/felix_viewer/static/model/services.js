// A tenant's services as they are now. It asks again every few seconds, while their screen is on show.

import { liveTrafficOf } from "./evals.js";

/** @typedef {Record<string, any>} Answer */
/** @typedef {{service: Answer, schedules: Answer[], threads: Answer[], hasMore: boolean, replay?: Answer}} Detail */

const LOOK_MS = 2000;
const PAGE_THREADS = 20;
const MOST_THREADS = 500;

export class Services {
  /** @type {Answer[] | undefined} */
  all;
  /** @type {Detail | undefined} */
  detail;
  /** The service that was asked for. @type {string | null} */
  name = null;
  /** Why what is on show may be out of date. */
  problem = "";
  #changed;
  #wanted = false;
  #limit = PAGE_THREADS;
  #looks = 0;
  #timer = 0;

  /**
   * @param {import("./rest.js").Rest} rest
   * @param {() => void} changed
   */
  constructor(rest, changed) {
    this.rest = rest;
    this.#changed = changed;
  }

  /**
   * @param {boolean} wanted
   * @param {string | null} name
   */
  want(wanted, name) {
    if (name !== this.name) [this.detail, this.problem, this.#limit] = [undefined, "", PAGE_THREADS];
    [this.#wanted, this.name] = [wanted, name];
    this.look();
  }

  get mayShowMore() {
    return this.#limit < MOST_THREADS;
  }

  showMore() {
    this.#limit = Math.min(this.#limit * 5, MOST_THREADS);
    this.look();
  }

  /** An answer that a later look has overtaken is dropped. */
  async look() {
    const mine = ++this.#looks;
    clearTimeout(this.#timer);
    if (!this.#wanted) return;
    if (!document.hidden || !(this.name ? this.detail : this.all)) {
      const found = await this.#read().catch(({ code, message }) =>
        code === "not_found" ? { problem: message, detail: undefined } : { problem: message },
      );
      if (mine !== this.#looks) return;
      Object.assign(this, { problem: "" }, found);
      this.#changed();
    }
    this.#timer = setTimeout(() => this.look(), LOOK_MS);
  }

  async #read() {
    if (!this.name) return { all: await this.rest.json("GET", "services") };
    const name = encodeURIComponent(this.name);
    const service = await this.rest.json("GET", `services/${name}`);
    const paths = [`schedules?service=${name}`, `services/${name}/threads?limit=${this.#limit}`, "evals"];
    const [schedules, page, evals] = await Promise.all(paths.map((path) => this.rest.json("GET", path)));
    const replay = /** @type {Answer[]} */ (evals).find(({ dataset }) => dataset === liveTrafficOf(service.service));
    return { detail: { service, schedules, threads: page.threads, hasMore: page.cursor !== null, replay } };
  }
}
