// The Memory screen: all the spaces, or one with its items, a search, and the way to forget one.

import { entered, h } from "./dom.js";
import { counted, number } from "./format.js";
import { remembered } from "./items.js";
import { button, empty, line, menu, mono } from "./parts.js";
import { toast } from "./toast.js";

/** @typedef {Record<string, any>} Answer */

const RUNS_SHOWN = 20;
const KINDS = [
  ["", "Notes and conversations"],
  ["procedures", "Procedures"],
];

export class MemoryView {
  #memory;
  #draw;
  /** The item about which it is asking whether to forget it. */
  #doomed = "";
  /** What the last forgetting answered. @type {Answer | undefined} */
  #forgotten;

  /**
   * @param {import("../model/memory.js").Memory} memory
   * @param {() => void} draw
   */
  constructor(memory, draw) {
    this.#memory = memory;
    this.#draw = draw;
  }

  sheet() {
    const { name, spaces, problem } = this.#memory;
    const warning = problem && h("p.problem", { role: "alert", key: "problem" }, problem);
    const space = spaces?.find((each) => each.space === name?.toLowerCase());
    if (space) return [warning, this.#space(space)];
    const none = empty("Nothing is remembered yet", "Give a manifest ", h("code", {}, "memory: {space: NAME}"), ".");
    const list = !name && spaces && h("div.card", { key: "all" }, spaces.length ? spaces.map(spaceRow) : none);
    return [h("header", { key: "title" }, h("h1", {}, name ?? "Memory")), warning, list];
  }

  /** @param {Answer} space */
  #space(space) {
    const memory = this.#memory;
    const { items, query, caller, procedures, hasMore } = memory;
    const nothing = query
      ? empty("Nothing fits", "Try other words.")
      : empty("No items here", Object.keys(space.callers).length > 0 && "Callers have items of their own.");
    const more = memory.mayShowMore
      ? button("Show more", () => memory.showMore())
      : h("p.muted", {}, "For the rest: ", h("code", {}, `agents-tool memory export ${space.space}`));
    const oninput = (/** @type {Event} */ event) => memory.search(entered(event).trim(), memory.procedures);
    return h(
      "div.space",
      { key: space.space },
      h("header", {}, h("h1", {}, space.space), h("p.muted", {}, facts(space))),
      h(
        "div.finding",
        { role: "search" },
        h("input", { type: "search", placeholder: "Search", "aria-label": "Search", maxlength: 1000, oninput }),
        query && menu("What to search", KINDS, procedures ? "procedures" : "", (kind) => memory.search(query, !!kind)),
        (caller || Object.keys(space.callers).length > 0) && this.#whose(space),
      ),
      this.#forgotten?.space === space.space && quoted(/** @type {Answer} */ (this.#forgotten)),
      items && h("div.card", { key: "items" }, items.length ? items.map((item) => this.#item(item)) : nothing),
      items && hasMore && h("div.more", { key: "more" }, more),
    );
  }

  /** @param {Answer} space */
  #whose({ space, items, callers }) {
    const { caller, keys } = this.#memory;
    /** @type {[string, number][]} */
    const counts = Object.entries({ ...(caller && { [caller]: 0 }), ...callers });
    const shared = counts.reduce((left, [, count]) => left - count, items);
    const options = counts.map(([each, count]) => [each, `Only for ${keys.get(each) ?? each} (${number(count)})`]);
    return menu("Whose items", [["", `Shared (${number(shared)})`], ...options], caller, (chosen) =>
      location.assign(`#${new URLSearchParams({ view: "memory", space, ...(chosen && { caller: chosen }) })}`),
    );
  }

  /** @param {Answer} item */
  #item(item) {
    const { id } = item;
    const ask = (/** @type {string} */ about) => () => {
      this.#doomed = about;
      this.#draw();
    };
    // The first button stays the same element, so the focus stays, and a double click lands on "Keep".
    const isAsking = this.#doomed === id;
    const first = button(isAsking ? "Keep" : "Forget", ask(isAsking ? "" : id));
    return remembered(
      item,
      true,
      h("div.deciding", {}, first, isAsking && button("Erase for good", () => this.#forget(id))),
    );
  }

  /** @param {string} id */
  async #forget(id) {
    this.#doomed = "";
    this.#draw();
    this.#forgotten = await this.#memory.forget(id).catch(({ message }) => void toast(message));
    this.#draw();
  }
}

/** @param {Answer} space */
function spaceRow(space) {
  return h(
    "a.run-row.space-row",
    { key: space.space, href: `#${new URLSearchParams({ view: "memory", space: space.space })}` },
    h("div", {}, line(h("b", {}, mono(space.space))), h("p.clip.muted", {}, facts(space))),
  );
}

/** @param {Answer} space */
function facts({ items, callers, vectors }) {
  const count = Object.keys(callers).length;
  const waiting = vectors?.waiting ? `, ${counted(vectors.waiting, "item")} to go` : "";
  const ranking = vectors ? `found by words and meaning${waiting}` : "found by words";
  const problem = vectors?.problem && `The embedder failed: ${vectors.problem}`;
  return [counted(items, "item"), count && counted(count, "caller"), ranking, problem].filter(Boolean).join(" · ");
}

/** @param {Answer} forgotten */
function quoted({ id, runs, more_runs }) {
  const links = /** @type {string[]} */ (runs)
    .slice(0, RUNS_SHOWN)
    .map((run) => h("a", { key: run, href: `#${new URLSearchParams({ run })}` }, run));
  const more = runs.length + more_runs - links.length;
  const still = links.length ? "The logs of these runs may still quote it:" : "No run wrote or recalled it.";
  return h(
    "div.card.erased",
    { key: "erased", role: "status" },
    h("span", {}, mono(id), ` is erased. ${still}`),
    links,
    more > 0 && `and ${number(more)} more`,
  );
}
