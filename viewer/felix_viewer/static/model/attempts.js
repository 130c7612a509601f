// The times that an agent tried to go beyond its grants, each once, and the task that it held as it did.

/** @typedef {import("./outline.js").Outline} Outline */
/** @typedef {{offset: number, agent: string, task: string | undefined}} Attempt */

const CLAIM_ENDS = new Set(["task_done", "task_failed", "task_released", "task_lapsed", "task_cancelled"]);
/** The broker's own word on a command. A tool that sent the command fails with it, and that is no second attempt. */
const TURNED_AWAY = new Set(["refused", "over_limit", "lease_conflict"]);

/** @type {WeakMap<Outline, Attempts>} */
const KNOWN = new WeakMap();

export class Attempts {
  /** @type {Attempt[]} In order, to the end of the log. */
  all = [];
  /** @type {Map<number, number[]>} By agent number, the offsets of its own. */
  byAgent = new Map();

  /** @type {Map<number, number>} The number of each claimed task's holder, in the order of the claims. */
  #holders = new Map();
  /** @type {Set<number>} The agents that have been turned away since their last call. */
  #turnedAway = new Set();
  #scanned = 0;

  /** Brought up to date. @param {Outline} outline */
  static of(outline) {
    const attempts = KNOWN.get(outline) ?? new Attempts();
    KNOWN.set(outline, attempts);
    while (attempts.#scanned < outline.head) attempts.#read(outline, ++attempts.#scanned);
    return attempts;
  }

  /**
   * @param {Outline} outline
   * @param {number} offset
   */
  #read(outline, offset) {
    const [kind, agent, task] = [outline.kindAt(offset), outline.agent[offset], outline.subject[offset]];
    if (kind === "task_claimed") this.#holders.set(task, agent);
    else if (CLAIM_ENDS.has(kind)) this.#holders.delete(task);
    else if (kind === "refused" || kind === "message_posed") this.#add(outline, offset);
    // Every tool is refused to an agent whose claim has ended under it.
    else if (kind === "tool_denied" && !this.#turnedAway.has(agent) && (!task || this.#holders.get(task) === agent))
      this.#add(outline, offset);
    if (TURNED_AWAY.has(kind)) this.#turnedAway.add(agent);
    else if (kind === "tool_call" || kind === "tool_denied" || kind === "model_call") this.#turnedAway.delete(agent);
  }

  /**
   * @param {Outline} outline
   * @param {number} offset
   */
  #add(outline, offset) {
    const agent = outline.agent[offset];
    let claimedLast = 0;
    for (const [task, holder] of this.#holders) if (holder === agent) claimedLast = task;
    const task = outline.taskAt(offset) ?? outline.tasks[claimedLast - 1]?.id;
    this.all.push({ offset, agent: outline.agentAt(offset), task });
    this.byAgent.get(agent)?.push(offset) ?? this.byAgent.set(agent, [offset]);
  }
}
