// A few numbers for every record of the run, in columns. The timeline, filters and histories need nothing more, so a
// million records cost the page some tens of megabytes, and only those on display are ever fetched whole.

import { mark, marksWith } from "./sentence_table.js";

/** @typedef {{offset: number, time_ms: number, by: string | null, kind: string, [field: string]: any}} LogRecord */
/** @typedef {{id: string, title: string, queue: string, posted: number, after: string[]}} TaskRow */
/**
 * A change to a task's row. One that moves it behind a redo has `old` and `new`.
 * @typedef {{offset: number, task: string, title?: string, queue?: string, after?: string[], old?: string, new?: string}} Edit
 */
/**
 * A stretch of the outline as the gateway sends it. Columns are base64, and lists hold only what is new.
 * @typedef {object} OutlinePage
 * @property {string} kind
 * @property {string} agent
 * @property {string} subject
 * @property {string} time
 * @property {string[]} kinds
 * @property {string[]} agents
 * @property {string[]} keys
 * @property {[string, string, string, number, string[]][]} tasks
 * @property {Edit[]} edits
 * @property {Settlement[]} settlements
 */
/** @typedef {[offset: number, reservation: number, microusd: number, tokens: number, estimate: boolean]} Settlement */

/** A pause longer than this counts as this long, in playback and on the timeline. */
export const LONGEST_PAUSE_MS = 1000;
const TITLE_CHARS = 80;

/** Trouble that the broker handled. */
export const TROUBLE = marksWith("trouble");
/** What was refused for want of a grant, or at a limit. */
export const REFUSALS = marksWith("refusal");

/** Names, numbered from 1 in the order of their first use. */
class Names {
  /** @type {string[]} */
  list = [""];
  /** @type {Map<string, number>} */
  numbers = new Map();

  /** @param {string} name */
  add(name) {
    let number = this.numbers.get(name);
    if (number === undefined) {
      number = this.list.push(name) - 1;
      this.numbers.set(name, number);
    }
    return number;
  }
}

export class Outline {
  /** The last offset. Every column is indexed by offset, so its slot 0 is empty. */
  head = 0;
  kinds = new Names();
  agents = new Names();
  keys = new Names();
  /** @type {TaskRow[]} In the order of posting, as of `editTo`. A task's number is its index plus 1. */
  tasks = [];
  /** @type {Edit[]} */
  edits = [];
  /** Changes whenever a row of `tasks` does. */
  revision = 0;
  /** @type {Map<string, number>} */
  taskNumbers = new Map();
  /** @type {[number, number][]} The offset of each settlement, with the micro-dollars that the run had spent by then. */
  spend = [];
  /** @type {[number, number][]} The same in tokens. */
  tokens = [];

  /** The number of each record's `mark`. */
  kind = new Uint16Array(1024);
  /** The number of the agent that each record is about, or else that sent it, or 0. */
  agent = new Uint16Array(1024);
  /** The number of each record's task, or for `board_` kinds of its key, or 0. */
  subject = new Uint32Array(1024);
  time = new Float64Array(1024);
  /** Milliseconds into the run, with long pauses cut short. */
  beat = new Float64Array(1024);

  /** @type {Map<number, [number, number]>} */
  #estimates = new Map();
  /** @type {TaskRow[]} For each edit that is applied, the row that it replaced. */
  #replaced = [];

  /** @param {LogRecord} record The one after `head`. */
  add(record) {
    const { offset, kind } = record;
    this.#reserve(offset);
    if (kind === "task_posted") {
      this.addTask([record.task, shortened(record.title), record.queue, offset, record.after ?? []]);
    } else if (kind === "task_updated" || kind === "task_relinked") {
      const { task, title, queue, after, old } = record;
      this.edits.push({ offset, task, title: title && shortened(title), queue, after, old, new: record.new });
    }
    if (kind === "spend_settled")
      this.#addSettlement([offset, record.reservation, record.microusd, record.tokens, record.estimate]);
    const agent = record.agent ?? record.by;
    this.kind[offset] = this.kinds.add(mark(record));
    this.agent[offset] = agent ? this.agents.add(agent) : 0;
    this.subject[offset] = kind.startsWith("board_")
      ? this.keys.add(record.key)
      : (this.taskNumbers.get(record.task) ?? 0);
    this.time[offset] = record.time_ms;
    this.#advance(offset);
  }

  /** @param {OutlinePage} page The stretch after `head`. */
  addPage(page) {
    const time = new Float64Array(decode(page.time));
    const first = this.head + 1;
    this.#reserve(this.head + time.length);
    this.kind.set(new Uint16Array(decode(page.kind)), first);
    this.agent.set(new Uint16Array(decode(page.agent)), first);
    this.subject.set(new Uint32Array(decode(page.subject)), first);
    this.time.set(time, first);
    for (const name of page.kinds) this.kinds.add(name);
    for (const name of page.agents) this.agents.add(name);
    for (const key of page.keys) this.keys.add(key);
    for (const row of page.tasks) this.addTask(row);
    for (const edit of page.edits) this.edits.push(edit);
    for (const settlement of page.settlements) this.#addSettlement(settlement);
    this.#advance(this.head + time.length);
  }

  /** Makes each task's row what it was at an offset. @param {number} offset */
  editTo(offset) {
    const [edits, replaced] = [this.edits, this.#replaced];
    while (edits[replaced.length - 1]?.offset > offset) this.#setRow(/** @type {TaskRow} */ (replaced.pop()));
    while (edits[replaced.length]?.offset <= offset) {
      const edit = edits[replaced.length];
      const row = this.task(edit.task);
      const after = edit.after ?? row.after.map((each) => (each === edit.old ? (edit.new ?? each) : each));
      replaced.push(row);
      this.#setRow({ ...row, title: edit.title ?? row.title, queue: edit.queue ?? row.queue, after });
    }
  }

  /** @param {string} id */
  task(id) {
    return this.tasks[(this.taskNumbers.get(id) ?? 0) - 1];
  }

  /** @param {number} offset */
  kindAt(offset) {
    return this.kinds.list[this.kind[offset]];
  }

  /** @param {number} offset */
  agentAt(offset) {
    return this.agents.list[this.agent[offset]];
  }

  /**
   * The id of the task that a record is about, if any.
   * @param {number} offset
   * @returns {string | undefined}
   */
  taskAt(offset) {
    return this.kindAt(offset).startsWith("board_") ? undefined : this.tasks[this.subject[offset] - 1]?.id;
  }

  /** The last offset at or before a time. @param {number} timeMs */
  offsetAtTime(timeMs) {
    return lastAtMost(this.time, timeMs, this.head);
  }

  /** The last offset at or before a beat. @param {number} beat */
  offsetAtBeat(beat) {
    return lastAtMost(this.beat, beat, this.head);
  }

  /**
   * The offsets of records that fit every given filter, going from `from` (inclusive) towards the start or the end.
   * @param {{kinds?: Iterable<string>, agent?: string, task?: string, key?: string}} filter `kinds` are marks.
   * @param {{from: number, step?: 1 | -1, limit?: number}} search
   */
  find({ kinds, agent, task, key }, { from, step = -1, limit = Infinity }) {
    const named = kinds && new Set(kinds);
    const wanted = this.kinds.list.map((kind) => {
      const onBoard = kind.startsWith("board_");
      return (!named || named.has(kind)) && (key === undefined || onBoard) && (task === undefined || !onBoard);
    });
    const who = agent === undefined ? undefined : (this.agents.numbers.get(agent) ?? -1);
    const numbers = task === undefined ? this.keys.numbers : this.taskNumbers;
    const name = task ?? key;
    const subject = name === undefined ? undefined : (numbers.get(name) ?? -1);
    const found = [];
    const start = step < 0 ? Math.min(from, this.head) : Math.max(from, 1);
    // Nothing is about a task before it is posted, or of a kind that the run has never had.
    const first = wanted.includes(true) ? (task === undefined ? 1 : (this.task(task)?.posted ?? Infinity)) : Infinity;
    for (
      let at = step < 0 ? start : Math.max(start, first);
      at >= first && at <= this.head && found.length < limit;
      at += step
    ) {
      if (!wanted[this.kind[at]] || (who !== undefined && this.agent[at] !== who)) continue;
      if (subject === undefined || this.subject[at] === subject) found.push(at);
    }
    return found;
  }

  /** @param {[string, string, string, number, string[]]} row */
  addTask([id, title, queue, posted, after]) {
    this.taskNumbers.set(id, this.tasks.push({ id, title, queue, posted, after }));
  }

  /** @param {TaskRow} row */
  #setRow(row) {
    this.tasks[(this.taskNumbers.get(row.id) ?? 0) - 1] = row;
    this.revision++;
  }

  /** @param {Settlement} settlement */
  #addSettlement([offset, reservation, microusd, tokens, estimate]) {
    const [microusdBefore, tokensBefore] = this.#estimates.get(reservation) ?? [0, 0];
    if (estimate) this.#estimates.set(reservation, [microusd, tokens]);
    this.spend.push([offset, (this.spend.at(-1)?.[1] ?? 0) + microusd - microusdBefore]);
    this.tokens.push([offset, (this.tokens.at(-1)?.[1] ?? 0) + tokens - tokensBefore]);
  }

  /** @param {number} head */
  #advance(head) {
    for (let at = Math.max(this.head + 1, 2); at <= head; at++) {
      this.beat[at] = this.beat[at - 1] + Math.min(this.time[at] - this.time[at - 1], LONGEST_PAUSE_MS);
    }
    this.head = head;
  }

  /** @param {number} offset */
  #reserve(offset) {
    if (offset < this.kind.length) return;
    const size = Math.ceil(offset * 1.5);
    this.kind = grown(this.kind, new Uint16Array(size));
    this.agent = grown(this.agent, new Uint16Array(size));
    this.subject = grown(this.subject, new Uint32Array(size));
    this.time = grown(this.time, new Float64Array(size));
    this.beat = grown(this.beat, new Float64Array(size));
  }
}

/**
 * @template {Uint8Array | Uint16Array | Uint32Array | Float64Array} Column
 * @param {Column} column
 * @param {Column} larger
 */
export function grown(column, larger) {
  larger.set(column);
  return larger;
}

/** @param {string} title */
function shortened(title) {
  return [...title].slice(0, TITLE_CHARS).join("");
}

/** @param {string} base64 */
function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes.buffer;
}

/**
 * @param {Float64Array} column
 * @param {number} value
 * @param {number} head
 */
function lastAtMost(column, value, head) {
  let [low, high] = [Math.min(1, head), head];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (column[middle] <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}
