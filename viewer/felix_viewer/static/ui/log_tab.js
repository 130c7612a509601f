// The log up to the playhead, newest first. A search covers the whole run.

import { REFUSALS, TROUBLE } from "../model/outline.js";
import { orRefusal, Refusal } from "../model/source.js";
import { h, render } from "./dom.js";
import { empty, menu, searchBox } from "./parts.js";
import { recordRow } from "./record_row.js";

const TYPING_PAUSE_MS = 150;
const CATCH_UP_RECORDS = 5000;
/** @type {Record<string, (kind: string) => boolean>} */
const FAMILIES = {
  "All records": () => true,
  "Trouble and refusals": (kind) => TROUBLE.has(kind) || REFUSALS.has(kind),
  Refusals: (kind) => REFUSALS.has(kind),
  Tasks: (kind) => kind.startsWith("task_"),
  "Model calls": (kind) => kind === "model_call",
  "Tool calls": (kind) => kind.startsWith("tool_"),
  Approvals: (kind) => kind.startsWith("approval_"),
  "Policy and guardrails": (kind) => /^(policy_|guard_|task_marked)/.test(kind),
  Agents: (kind) => /^(agent|grant|invite)_/.test(kind),
  Board: (kind) => kind.startsWith("board_"),
  Leases: (kind) => kind.startsWith("lease_"),
  Messages: (kind) => /^(message|mail)_/.test(kind),
  Spend: (kind) => /^(spend_|budget_|over_limit)/.test(kind),
};

/** @type {import("./side.js").Tab} */
export function logTab({ page, top, list }) {
  const { outline } = page.player;
  const chosen = { family: "All records", agent: "" };
  /** @type {Search | undefined} */
  let search;
  let typing = 0;

  /** @param {Partial<typeof chosen>} filters */
  function filter(filters) {
    Object.assign(chosen, filters);
    list.rewind();
  }

  const box = searchBox("Search the whole log", (text) => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      search = text ? new Search(page, text) : undefined;
      list.rewind();
    }, TYPING_PAUSE_MS);
  });

  function offsets() {
    const kinds = new Set(outline.kinds.list.filter(FAMILIES[chosen.family]));
    const agent = chosen.agent || undefined;
    if (!search) return outline.find({ kinds, agent }, { from: list.newest, limit: list.reach });
    const hits = search.hits.filter((at) => kinds.has(outline.kindAt(at)) && (!agent || outline.agentAt(at) === agent));
    search.advance(hits.length < list.reach);
    return hits;
  }

  return () => {
    const families = Object.keys(FAMILIES).map((name) => [name, name]);
    const agents = outline.agents.list.map((name) => [name, name || "All agents"]);
    const menus = [
      menu("Kind", families, chosen.family, (family) => filter({ family })),
      menu("Agent", agents, chosen.agent, (agent) => filter({ agent })),
    ];
    render(top, h("div.toolbar.stacked", {}, box, menus));
    const otherwise = search?.next
      ? empty("Searching…")
      : empty("No record fits", search?.problem ?? `Change the ${search ? "search" : "playhead"} or the filters.`);
    list.show(offsets(), (offset) => recordRow(page, offset), otherwise);
  };
}

/** Goes backwards through the log only as far as the list is scrolled, and forwards as the run grows. */
class Search {
  /** @type {number[]} Newest first. */
  hits = [];
  /** @type {string | undefined} */
  problem;
  #busy = false;
  #newest;
  #page;
  #text;

  /**
   * @param {import("./page.js").Page} page
   * @param {string} text In lower case.
   */
  constructor(page, text) {
    this.#page = page;
    this.#text = text;
    this.next = this.#newest = page.player.outline.head;
  }

  /** @param {boolean} older Whether older hits are wanted. */
  async advance(older) {
    const back = older && this.next > 0;
    const behind = this.#page.player.outline.head > this.#newest;
    if (this.#busy || this.problem || !(back || behind)) return;
    this.#busy = true;
    const outcome = await orRefusal(Promise.all([back && this.#goBack(), behind && this.#catchUp()]));
    if (outcome instanceof Refusal) [this.problem, this.next] = [outcome.message, 0];
    this.#busy = false;
    this.#page.update();
  }

  async #goBack() {
    const { offsets, next } = await this.#page.player.source.search(this.#text, this.next, 1);
    this.hits.push(...offsets);
    this.next = next;
  }

  async #catchUp() {
    const { outline, source } = this.#page.player;
    const head = Math.min(outline.head, this.#newest + CATCH_UP_RECORDS);
    const hits = [];
    for (let next = head; next; ) {
      const found = await source.search(this.#text, next, this.#newest + 1);
      hits.push(...found.offsets);
      next = found.next;
    }
    this.hits.unshift(...hits);
    this.#newest = head;
  }
}
