// What the timeline draws, picked out of the outline once. Every list only ever grows.

import { REFUSALS, TROUBLE } from "../model/outline.js";

const ENDS_WELL = new Set(["task_done", "task_released", "task_cancelled"]);
const ENDS_BADLY = new Set(["task_failed", "task_lapsed", "task_dead"]);
const WRITES = new Set(["task_posted", "board_put", "board_deleted", "lease_taken"]);

/** @type {import("./pen.js").Sign[]} Rising in weight: where marks meet, the later of these is drawn. */
export const MARKS = [
  { shape: "diamond", colour: "message" },
  { shape: "triangle", colour: "trouble" },
  { shape: "cross", colour: "refusal" },
];

export class Tracks {
  /** @type {Record<"good" | "bad", number[]>} Claims that have ended, as the offsets of start and end in turn. */
  claims = { good: [], bad: [] };
  /** @type {Map<number, number>} The offset of each claim that is open at the head, by task number. */
  open = new Map();
  /** @type {number[]} */
  calls = [];
  /** @type {number[]} */
  writes = [];
  /** @type {number[]} An offset and an index into `MARKS` in turn. */
  marks = [];
  #scanned = 0;

  /** @param {import("../model/outline.js").Outline} outline */
  extend(outline) {
    const takers = outline.kinds.list.map((kind) => this.#taker(kind));
    const marks = outline.kinds.list.map((kind) =>
      REFUSALS.has(kind) ? 2 : TROUBLE.has(kind) ? 1 : kind === "message_sent" ? 0 : -1,
    );
    while (this.#scanned < outline.head) {
      const at = ++this.#scanned;
      const kind = outline.kind[at];
      takers[kind]?.(at, outline.subject[at]);
      if (marks[kind] >= 0) this.marks.push(at, marks[kind]);
    }
  }

  /**
   * @param {string} kind
   * @returns {((offset: number, task: number) => void) | undefined}
   */
  #taker(kind) {
    if (kind === "task_claimed") return (offset, task) => this.open.set(task, offset);
    if (kind === "model_call") return (offset) => this.calls.push(offset);
    if (WRITES.has(kind)) return (offset) => this.writes.push(offset);
    if (!ENDS_WELL.has(kind) && !ENDS_BADLY.has(kind)) return undefined;
    const claims = ENDS_WELL.has(kind) ? this.claims.good : this.claims.bad;
    return (offset, task) => {
      const start = this.open.get(task);
      if (start) claims.push(start, offset);
      this.open.delete(task);
    };
  }
}
