// The run at one offset. This fold mirrors the broker's, and a test holds the two equal at every offset.

import { grown } from "./outline.js";

/** @typedef {import("./outline.js").LogRecord} LogRecord */
/** @typedef {import("./outline.js").Outline} Outline */
/** @typedef {"blocked" | "ready" | "claimed" | "done" | "dead" | "cancelled"} Status */
/**
 * @typedef {object} Agent
 * @property {string} name
 * @property {string} role
 * @property {"new" | "present" | "left" | "lost"} presence
 * @property {boolean} revoked
 * @property {string | null} invite The id of the invite that it came from.
 * @property {Map<string, number>} claims Each task's id with its claim's fence, which is an offset.
 */
/** @typedef {{key: string, version: number, author: string}} Entry Its value is in the record at offset `version`. */
/** @typedef {{fence: number, agent: string, keys: string[], shared: boolean, reason?: string, task?: string}} Lease */
/**
 * @typedef {object} Budget
 * @property {string} scope `run`, `agent/NAME`, `invite/ID` or `task/ID`.
 * @property {number | null} limit_microusd
 * @property {number} spent_microusd
 * @property {number} reserved_microusd
 * @property {number | null} limit_tokens
 * @property {number} spent_tokens
 * @property {number} reserved_tokens
 */
/**
 * One that is still open, or that was charged an `estimate`.
 * @typedef {{id: number, agent: string, task: string | null, microusd: number, tokens: number, estimate: boolean}} Reservation
 */
/**
 * A message that still waits for its reply. One that is `awaited` was put to a person.
 * @typedef {{id: number, sender: string, to: string, awaited: boolean}} Question
 */
/** @typedef {{scope: string, agent: string | null, needs: Record<string, number>}} Shortfall What a budget has refused. */
/**
 * A run's state as JSON. `statuses` has one digit for each task, an index into `STATUSES`.
 * @typedef {object} Snapshot
 * @property {number} offset
 * @property {number} time_ms
 * @property {string} run
 * @property {string} goal
 * @property {boolean} ended
 * @property {string} statuses
 * @property {(Omit<Agent, "claims"> & {claims: [string, number][]})[]} agents
 * @property {Entry[]} board
 * @property {Lease[]} leases
 * @property {Budget[]} budgets
 * @property {Reservation[]} reservations
 * @property {Question[]} questions
 * @property {[number, number][]} approvals
 * @property {Shortfall[]} shortfalls
 */

/** @type {Status[]} */
export const STATUSES = ["blocked", "ready", "claimed", "done", "dead", "cancelled"];
const UNITS = /** @type {const} */ (["microusd", "tokens"]);
const ZERO = "0".charCodeAt(0);

const SAY_THEIR_STATUS = new Set(["task_posted", "task_requeued", "task_updated", "task_relinked"]);
/** @type {Map<string, Status>} */
const STATUS_AFTER = new Map([
  ["task_ready", "ready"],
  ["task_claimed", "claimed"],
  ["task_done", "done"],
  ["task_failed", "blocked"],
  ["task_released", "ready"],
  ["task_unfunded", "blocked"],
  ["task_lapsed", "ready"],
  ["task_dead", "dead"],
  ["task_cancelled", "cancelled"],
]);

export class RunState {
  offset = 0;
  timeMs = 0;
  run = "";
  goal = "";
  ended = false;
  /** @type {Record<Status, number>} */
  counts = { blocked: 0, ready: 0, claimed: 0, done: 0, dead: 0, cancelled: 0 };
  /** How many of the outline's tasks have been posted by now. */
  taskCount = 0;
  /** Indexed as the outline's tasks are. Each is an index into `STATUSES`. */
  statuses = new Uint8Array(64);
  /** @type {Map<string, Agent>} In the order in which they were added, the built-in `operator` first. */
  agents = new Map();
  /** @type {Map<string, string>} Each claimed task's holder. */
  holders = new Map();
  /** @type {Map<string, Entry>} */
  board = new Map();
  /** @type {Map<number, Lease>} */
  leases = new Map();
  /** @type {Map<string, Budget>} */
  budgets = new Map();
  /** @type {Map<number, Reservation>} */
  reservations = new Map();
  /** @type {Map<number, Question>} */
  questions = new Map();
  /** @type {Map<number, number>} The offset of each approval, with that of its decision or 0. */
  approvals = new Map();
  /** @type {Map<string, Shortfall>} By scope, for each budget that is turning work away. */
  shortfalls = new Map();

  /**
   * @param {Outline} outline It must already hold every record that this runState is given.
   * @param {Snapshot} [snapshot] It is not changed by later folds.
   */
  constructor(outline, snapshot) {
    this.outline = outline;
    if (!snapshot) return;
    ({ offset: this.offset, time_ms: this.timeMs, run: this.run, goal: this.goal, ended: this.ended } = snapshot);
    this.taskCount = snapshot.statuses.length;
    this.statuses = new Uint8Array(this.taskCount + 64);
    const counts = STATUSES.map(() => 0);
    for (let at = 0; at < this.taskCount; at++) {
      this.statuses[at] = snapshot.statuses.charCodeAt(at) - ZERO;
      counts[this.statuses[at]]++;
    }
    for (const [code, status] of STATUSES.entries()) this.counts[status] = counts[code];
    for (const agent of snapshot.agents) {
      this.agents.set(agent.name, { ...agent, claims: new Map(agent.claims) });
      for (const [task] of agent.claims) this.holders.set(task, agent.name);
    }
    this.board = new Map(snapshot.board.map((entry) => [entry.key, entry]));
    this.leases = new Map(snapshot.leases.map((lease) => [lease.fence, lease]));
    this.budgets = new Map(snapshot.budgets.map((budget) => [budget.scope, { ...budget }]));
    this.reservations = new Map(snapshot.reservations.map((each) => [each.id, each]));
    this.questions = new Map(snapshot.questions.map((each) => [each.id, each]));
    this.approvals = new Map(snapshot.approvals);
    this.shortfalls = new Map(snapshot.shortfalls.map((each) => [each.scope, each]));
  }

  get boardSize() {
    return this.board.size;
  }

  /** @returns {Snapshot} */
  snapshot() {
    return {
      offset: this.offset,
      time_ms: this.timeMs,
      run: this.run,
      goal: this.goal,
      ended: this.ended,
      statuses: this.statuses.subarray(0, this.taskCount).join(""),
      agents: [...this.agents.values()].map((agent) => ({ ...agent, claims: [...agent.claims] })),
      board: [...this.board.values()],
      leases: [...this.leases.values()],
      budgets: [...this.budgets.values()].map((budget) => ({ ...budget })),
      reservations: [...this.reservations.values()],
      questions: [...this.questions.values()],
      approvals: [...this.approvals],
      shortfalls: [...this.shortfalls.values()],
    };
  }

  /**
   * @param {string} task
   * @returns {Status | undefined} Nothing if it is yet to be posted.
   */
  status(task) {
    const number = this.outline.taskNumbers.get(task) ?? Infinity;
    return number <= this.taskCount ? STATUSES[this.statuses[number - 1]] : undefined;
  }

  /**
   * Why nobody waits for an undecided approval any more, or nothing if somebody does.
   * @param {number} approval
   */
  whyMoot(approval) {
    const status = this.status(this.outline.taskAt(approval) ?? "");
    if (status === "done" || status === "cancelled") return `its task is ${status}`;
    return this.ended ? "the run has ended" : undefined;
  }

  /** The offsets of the approvals that wait for a person. */
  awaitedApprovals() {
    return [...this.approvals].flatMap(([id, decided]) => (decided || this.whyMoot(id) ? [] : id));
  }

  /** The agents that wait for a person, each with the offset of what it asked. */
  waiters() {
    const waiter = (/** @type {number} */ id) => {
      const task = this.outline.taskAt(id);
      return task === undefined ? this.outline.agentAt(id) : this.holders.get(task);
    };
    return new Map(this.awaitedApprovals().map((id) => [waiter(id), id]));
  }

  /** @param {LogRecord} record The one after `offset`. Kinds from a later version are skipped. */
  fold(record) {
    this.offset = record.offset;
    this.timeMs = record.time_ms;
    const family = record.kind.slice(0, record.kind.indexOf("_"));
    if (family === "task") this.#foldTask(record);
    else if (family === "agent") this.#foldAgent(record);
    else if (family === "spend" || family === "budget") this.#foldSpend(record);
    else this.#foldOther(record);
  }

  /** @param {LogRecord} record */
  #foldTask(record) {
    const { kind, task } = record;
    const status = SAY_THEIR_STATUS.has(kind) ? record.status : STATUS_AFTER.get(kind);
    if (status === undefined) return;
    if (kind === "task_done" || kind === "task_cancelled") this.shortfalls.delete(`task/${task}`);
    if (kind === "task_unfunded")
      this.#ranShort(record, `task/${task}`, { microusd: record.microusd ?? 0, tokens: record.tokens ?? 0 });
    const index = (this.outline.taskNumbers.get(task) ?? 0) - 1;
    if (kind !== "task_posted") this.counts[STATUSES[this.statuses[index]]]--;
    else if (++this.taskCount > this.statuses.length) this.statuses = grown(this.statuses, new Uint8Array(2 * index));
    this.statuses[index] = STATUSES.indexOf(status);
    this.counts[/** @type {Status} */ (status)]++;

    this.agents.get(this.holders.get(task) ?? "")?.claims.delete(task);
    this.holders.delete(task);
    if (status === "claimed" && record.by) {
      this.agents.get(record.by)?.claims.set(task, record.offset);
      this.holders.set(task, record.by);
    }
  }

  /** @param {LogRecord} record */
  #foldAgent({ kind, agent: name, role, invite = null }) {
    const agent = this.agents.get(name);
    if (kind === "agent_added")
      this.agents.set(name, { name, role, presence: "new", revoked: false, invite, claims: new Map() });
    else if (!agent) return;
    else if (kind === "agent_joined") agent.presence = "present";
    else if (kind === "agent_left") agent.presence = "left";
    else if (kind === "agent_lost") agent.presence = "lost";
    else if (kind === "agent_revoked") agent.revoked = true;
    else if (kind === "agent_rotated") agent.revoked = false;
  }

  /** @param {LogRecord} record */
  #foldSpend(record) {
    const { kind, microusd, tokens } = record;
    if (kind === "budget_set") {
      Object.assign(this.#budget(record.scope), { limit_microusd: microusd ?? null, limit_tokens: tokens ?? null });
      this.shortfalls.delete(record.scope);
    } else if (kind === "spend_reserved") {
      const [agent, task] = [record.by ?? "", record.task ?? null];
      const reservation = { id: record.offset, agent, task, microusd, tokens, estimate: false };
      this.reservations.set(reservation.id, reservation);
      for (const budget of this.#budgetsOf(reservation)) {
        for (const unit of UNITS) budget[`reserved_${unit}`] += record[unit];
        if (this.shortfalls.get(budget.scope)?.agent === agent) this.shortfalls.delete(budget.scope);
      }
    } else if (kind === "spend_settled") {
      const reservation = /** @type {Reservation} */ (this.reservations.get(record.reservation));
      this.reservations.delete(reservation.id);
      if (record.estimate) this.reservations.set(reservation.id, { ...reservation, microusd, tokens, estimate: true });
      for (const budget of this.#budgetsOf(reservation)) {
        for (const unit of UNITS) {
          budget[`${reservation.estimate ? "spent" : "reserved"}_${unit}`] -= reservation[unit];
          budget[`spent_${unit}`] += record[unit];
        }
      }
    }
  }

  /** @param {LogRecord} record */
  #foldOther(record) {
    const { kind, offset, key } = record;
    const by = record.by ?? "";
    if (kind === "run_created") ({ run: this.run, goal: this.goal } = record);
    else if (kind === "run_imported" || kind === "run_forked") this.run = record.run;
    else if (kind === "run_ended") this.ended = true;
    else if (kind === "approval_asked") this.approvals.set(offset, 0);
    else if (kind === "approval_decided") this.approvals.set(record.approval, offset);
    else if (kind === "refused" && record.needs) this.#ranShort(record, record.resource, record.needs);
    else if (kind === "board_put") this.board.set(key, { key, version: offset, author: by });
    else if (kind === "board_deleted") this.board.delete(key);
    else if (kind === "lease_taken") {
      const { keys, shared, reason, task } = record;
      this.leases.set(offset, {
        fence: offset,
        agent: by,
        keys,
        shared,
        ...(reason && { reason }),
        ...(task && { task }),
      });
    } else if (kind === "lease_released" || kind === "lease_lapsed") {
      const lease = /** @type {Lease} */ (this.leases.get(record.fence));
      const keys = lease.keys.filter((each) => !record.keys.includes(each));
      if (keys.length) this.leases.set(lease.fence, { ...lease, keys });
      else this.leases.delete(lease.fence);
    } else if (kind === "message_sent") {
      const isPerson = (/** @type {string} */ name) =>
        ["operator", "person"].includes(this.agents.get(name)?.role ?? "");
      if (record.ask) {
        const awaited = record.to !== "*" && record.recipients.some(isPerson);
        this.questions.set(offset, { id: offset, sender: by, to: record.to, awaited });
      }
      if (record.recipients.includes(this.questions.get(record.reply_to)?.sender))
        this.questions.delete(record.reply_to);
    }
  }

  /**
   * @param {LogRecord} record
   * @param {string} scope
   * @param {Shortfall["needs"]} needs
   */
  #ranShort({ by }, scope, needs) {
    this.shortfalls.set(scope, { scope, agent: by, needs });
  }

  /** @param {Reservation} reservation */
  #budgetsOf({ agent, task }) {
    const invite = this.agents.get(agent)?.invite;
    const scopes = ["run", `agent/${agent}`, invite && `invite/${invite}`, task && `task/${task}`];
    return scopes.flatMap((scope) => (scope ? [this.#budget(scope)] : []));
  }

  /** @param {string} scope */
  #budget(scope) {
    const budget = this.budgets.get(scope) ?? {
      scope,
      limit_microusd: null,
      spent_microusd: 0,
      reserved_microusd: 0,
      limit_tokens: null,
      spent_tokens: 0,
      reserved_tokens: 0,
    };
    this.budgets.set(scope, budget);
    return budget;
  }
}

/**
 * @param {Agent} agent
 * @param {ReturnType<RunState["waiters"]>} waiters
 * @returns {"person" | "new" | "idle" | "busy" | "waiting" | "left" | "lost"}
 */
export function stateOf(agent, waiters) {
  if (agent.role === "person" && agent.presence === "new") return "person";
  if (agent.presence !== "present") return agent.presence;
  if (waiters.has(agent.name)) return "waiting";
  return agent.claims.size ? "busy" : "idle";
}

/**
 * The units to show a budget in: those that it limits, or else the one that it has spent.
 * @param {Budget | undefined} budget
 * @returns {(typeof UNITS)[number][]}
 */
export function unitsOf(budget) {
  const limited = UNITS.filter((unit) => budget && budget[`limit_${unit}`] !== null);
  return limited.length ? limited : [budget?.spent_tokens && !budget.spent_microusd ? "tokens" : "microusd"];
}
