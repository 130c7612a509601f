// A backlog at the playhead, read from the board. `agents_run/backlog/states.py` writes its entries.

import { parsed } from "./json_text.js";

/** @typedef {import("./page.js").Page} Page */
/**
 * @typedef {object} Change
 * @property {string} id
 * @property {string} title
 * @property {"open" | "landed" | "failed" | "skipped"} status
 * @property {"waiting" | "coding" | "checking" | "reviewing" | "approving" | "merging"} stage
 * @property {number} rounds
 * @property {{task: string, commit?: string, diff?: string, problem?: {text: string}}} [work]
 * @property {{kind: string, text: string}} [setback]
 * @property {string} [why]
 * @property {string} [commit]
 * @property {string} [ref]
 * @property {string} [flaky]
 */

export const [ABOUT, CHANGE] = ["swarm/backlog", "swarm/changes/"];
/** @type {Record<string, string>} */
export const SETBACKS = {
  crash: "the agent failed",
  budget: "out of budget",
  empty: "nothing was changed",
  refused: "an edit was refused",
  markers: "a conflict marker was left",
  conflict: "a conflict",
  check: "a check failed",
  clash: "a check failed in the queue",
  rejected: "sent back",
  denied: "denied",
};
/** @type {Record<Change["status"] | Change["stage"], [tone: string, words: string]>} */
const STANDINGS = {
  open: ["plain", ""],
  waiting: ["blocked", "waiting"],
  coding: ["work", "coding"],
  checking: ["work", "checking"],
  reviewing: ["work", "in review"],
  approving: ["message", "waiting for your approval"],
  merging: ["work", "in the merge queue"],
  landed: ["done", "landed"],
  failed: ["trouble", "failed"],
  skipped: ["cancelled", "skipped"],
};

/** @type {WeakMap<Page, Map<string, {version: number, value: Record<string, any> | undefined}>>} */
const ENTRIES = new WeakMap();

/** @param {Page} page */
export function isBacklog({ player }) {
  return player.outline.keys.numbers.has(ABOUT);
}

/**
 * An entry's value. Until a later version is at hand, the one before it stands.
 * @param {Page} page
 * @param {string} key
 */
export function entryOf(page, key) {
  const [entry, known] = [page.player.runState.board.get(key), ENTRIES.get(page) ?? new Map()];
  ENTRIES.set(page, known);
  if (!entry) return undefined;
  const value = known.get(key)?.version !== entry.version && valueAt(page, entry.version);
  if (value) known.set(key, { version: entry.version, value });
  return known.get(key)?.version <= entry.version ? known.get(key).value : undefined;
}

/**
 * Only the runner's word counts, whatever an agent has been granted.
 * @param {Page} page
 * @param {number} version
 */
export function valueAt(page, version) {
  const record = page.record(version);
  const isRunners = record?.by === "operator" || page.player.runState.agents.get(record?.by ?? "")?.role === "person";
  const text = record && isRunners && (record.value_ref ? page.texts.get(record.value_ref) : record.value);
  return typeof text === "string" ? parsed(text) : undefined;
}

/**
 * @param {Page} page
 * @param {string} id
 * @returns {Change | undefined}
 */
export function changeOf(page, id) {
  const value = entryOf(page, CHANGE + id);
  if (typeof value?.title !== "string") return undefined;
  return { status: "open", stage: "waiting", title: "", ...value, id, rounds: Number(value.rounds ?? 0) || 0 };
}

/**
 * @param {Page} page
 * @param {Change} change
 */
export function isRequeued({ player }, { id, status }) {
  return status === "failed" && player.runState.status(id) === "ready";
}

/** @param {Change} change */
export function standingOf({ status, stage }) {
  return STANDINGS[status === "open" ? stage : status] ?? STANDINGS.open;
}

/**
 * What a round's coder and reviewer have spent.
 * @param {Page} page
 * @param {string} id
 * @param {number} round
 */
export function spentOnRound({ player }, id, round) {
  const spent = (/** @type {string} */ step) =>
    player.runState.budgets.get(`task/${id}/${step}-${round}`)?.spent_microusd;
  return (spent("code") ?? 0) + (spent("review") ?? 0);
}

/** The rounds so far, the latest first. @param {Change} change */
export function roundsOf({ rounds }) {
  return Array.from({ length: Math.min(rounds, 1000) }, (_, at) => rounds - at);
}

/**
 * @param {Page} page
 * @param {Change} change
 */
export function spentOn(page, change) {
  return roundsOf(change).reduce((sum, round) => sum + spentOnRound(page, change.id, round), 0);
}
