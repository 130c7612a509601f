// Everyone who is ever in the run, whatever the playhead, so that nobody moves while scrubbing.

import { Attempts } from "../model/attempts.js";
import { REFUSALS } from "../model/outline.js";
import { Refusal } from "../model/source.js";
import { rank } from "./geometry.js";

/** @typedef {import("../model/player.js").Player} Player */

const OPERATOR = "operator";
/** A viewer, a person, and the operator beside a planner, is drawn only if it does one of these. */
const TAKING_PART = new Set(["task_posted", "task_claimed", "message_sent", "board_put", "lease_taken", ...REFUSALS]);

/** @type {WeakMap<Player, Roster>} */
const CASTS = new WeakMap();

export class Roster {
  /** @type {string[]} Those in the middle: the first planner, the operator, or both. */
  leads = [OPERATOR];
  /** @type {string[]} Everyone else, in the order in which they were added. A viewer comes once it takes part. */
  workers = [];
  /** Changes whenever `leads` or `workers` does. */
  version = 0;
  hasTallies = true;

  /** @type {string | undefined} */
  #planner;
  /** The operator or, in its place, a person who took part before it did. */
  #inCharge = OPERATOR;
  /** @type {Set<string>} */
  #people = new Set();
  /** @type {Set<string>} Those who are drawn once they take part. */
  #onlookers = new Set([OPERATOR]);
  /** @type {Set<string>} */
  #active = new Set();
  /** @type {Map<number, number[]>} The offsets of results, by agent number. */
  #results = new Map();
  /** @type {number[]} The offsets of `agent_added` records that are yet to be read. */
  #unread = [];
  /** @type {number[]} The number of the agent whose result counted, by task number. */
  #finishers = [];
  #fetching = false;
  #scanned = 0;
  #player;

  /** @param {Player} player */
  constructor(player) {
    this.#player = player;
  }

  /** The player's roster, brought up to date. @param {Player} player */
  static of(player) {
    const roster = CASTS.get(player) ?? new Roster(player);
    CASTS.set(player, roster);
    roster.#scan();
    roster.#readRoles();
    return roster;
  }

  /**
   * @param {Player} player
   * @param {{name: string, role: string}[]} agents
   */
  static withoutHistory(player, agents) {
    const roster = Object.assign(new Roster(player), { hasTallies: false });
    roster.#admit(agents.map(({ name, role }) => ({ agent: name, role })));
    return roster;
  }

  /**
   * How many results or refused attempts an agent has had up to the playhead.
   * @param {"done" | "refused"} what
   * @param {string} name
   */
  tally(what, name) {
    const { outline } = this.#player;
    const byAgent = what === "done" ? this.#results : Attempts.of(outline).byAgent;
    const offsets = byAgent.get(outline.agents.numbers.get(name) ?? 0) ?? [];
    return rank(offsets.length, (at) => offsets[at], this.#player.offset);
  }

  /** Whose result a task has, or will have by the end of the log. @param {string} id */
  finisher(id) {
    const { agents, taskNumbers } = this.#player.outline;
    return agents.list[this.#finishers[taskNumbers.get(id) ?? 0] ?? 0];
  }

  #scan() {
    const { outline } = this.#player;
    while (this.#scanned < outline.head) {
      const at = ++this.#scanned;
      const [kind, agent] = [outline.kindAt(at), outline.agent[at]];
      if (kind === "agent_added") this.#unread.push(at);
      else if (kind === "task_done") {
        this.#results.get(agent)?.push(at) ?? this.#results.set(agent, [at]);
        this.#finishers[outline.subject[at]] = agent;
      }
      if (TAKING_PART.has(kind)) this.#noteActive(outline.agents.list[agent]);
    }
  }

  /** @param {string} agent */
  #noteActive(agent) {
    this.#active.add(agent);
    if (this.#onlookers.delete(agent)) this.#admit([{ agent }]);
  }

  /** The outline has no roles, so the records are read. */
  #readRoles() {
    if (this.#fetching || !this.#unread.length) return;
    const offsets = this.#unread.splice(0);
    const atHand = offsets.flatMap((offset) => this.#player.peek(offset) ?? []);
    if (atHand.length === offsets.length) return this.#admit(atHand);
    this.#fetching = true;
    this.#player.records(offsets).then(
      (records) => {
        this.#fetching = false;
        this.#admit(records);
      },
      (error) => {
        // A refusal is final, and the page reports it.
        if (!(error instanceof Refusal)) throw error;
      },
    );
  }

  /** @param {Record<string, string>[]} newcomers Each an `agent`, with its `role`. */
  #admit(newcomers) {
    const workers = new Set(this.workers);
    for (const { agent, role } of newcomers) {
      if (role === "planner") this.#planner ??= agent;
      if (role === "person") this.#people.add(agent);
      const isFirst = this.#inCharge === OPERATOR && !this.#active.has(OPERATOR) && this.#active.has(agent);
      if (isFirst && this.#people.has(agent)) this.#inCharge = agent;
      if ((role === "viewer" || role === "person") && !this.#active.has(agent)) this.#onlookers.add(agent);
      else if (agent !== this.#inCharge && agent !== this.#planner) workers.add(agent);
    }
    this.workers = [...workers];
    const inCharge = this.#planner && !this.#active.has(this.#inCharge) ? [] : [this.#inCharge];
    this.leads = [...(this.#planner ? [this.#planner] : []), ...inCharge];
    this.version++;
  }
}

/**
 * Splits names into at most `most` runs of nearly the same length.
 * @param {string[]} names
 * @param {number} most
 */
export function teams(names, most) {
  const count = Math.min(names.length, most);
  const edge = (/** @type {number} */ at) => Math.ceil((at * names.length) / count);
  return Array.from({ length: count }, (_, at) => names.slice(edge(at), edge(at + 1)));
}
