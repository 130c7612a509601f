// A tenant's spaces, and the items of the one on show: the newest, or those that fit a search.

/** @typedef {Record<string, any>} Answer */

const PAGE_ITEMS = 30;
const MOST_ITEMS = 500;
const TYPING_MS = 150;

export class Memory {
  /** @type {Answer[] | undefined} */
  spaces;
  /** @type {Answer[] | undefined} */
  items;
  /** Each key's name, by the caller that it is. @type {Map<string, string>} */
  keys = new Map();
  /** @type {string | null} */
  name = null;
  /** Whose own items are on show. With none, the shared ones. */
  caller = "";
  query = "";
  procedures = false;
  hasMore = false;
  problem = "";
  #rest;
  #changed;
  #wanted = false;
  #limit = PAGE_ITEMS;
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
   * @param {string} caller
   */
  want(wanted, name, caller) {
    if (name !== this.name || !wanted) [this.query, this.procedures] = ["", false];
    [this.items, this.problem, this.#limit] = [undefined, "", PAGE_ITEMS];
    [this.#wanted, this.name, this.caller] = [wanted, name, caller];
    this.look();
  }

  /**
   * A search may cost a call to the embedder, so it waits for a pause in the typing, and is never polled.
   * @param {string} query
   * @param {boolean} procedures
   */
  search(query, procedures) {
    [this.query, this.procedures, this.#limit] = [query, procedures, PAGE_ITEMS];
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.look(), TYPING_MS);
  }

  get mayShowMore() {
    return this.#limit < MOST_ITEMS;
  }

  showMore() {
    this.#limit = Math.min(this.#limit * 4, MOST_ITEMS);
    this.look();
  }

  /** Throws a `Refusal`. @param {string} id */
  async forget(id) {
    const answer = await this.#rest.json("DELETE", `${this.#path}?${new URLSearchParams({ id })}`);
    await this.look();
    return answer;
  }

  /** An answer that a later look has overtaken is dropped. */
  async look() {
    const mine = ++this.#looks;
    if (!this.#wanted) return;
    const found = await this.#read().catch(({ message }) => ({ problem: message }));
    if (mine !== this.#looks) return;
    Object.assign(this, { problem: "" }, found);
    this.#changed();
  }

  get #path() {
    return `memory/${encodeURIComponent(this.name ?? "")}`;
  }

  async #read() {
    const terms = new URLSearchParams({ limit: `${this.#limit}` });
    if (this.caller) terms.set("caller", this.caller);
    if (this.query) terms.set("q", this.query);
    if (this.procedures) terms.set("procedures", "true");
    const paths = ["memory", "keys", ...(this.name ? [`${this.#path}?${terms}`] : [])];
    const [spaces, keys, page] = await Promise.all(paths.map((path) => this.#rest.json("GET", path)));
    return {
      spaces,
      keys: new Map(/** @type {Answer[]} */ (keys).map(({ caller, name }) => [caller, name])),
      items: page?.items,
      hasMore: Boolean(page) && (this.query ? page.items.length === this.#limit : page.cursor !== null),
    };
  }
}
