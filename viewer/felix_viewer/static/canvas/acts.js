// What the latest records look like on the stage: who sent what to whom, and what it leaves written on a card.

import { REFUSALS, TROUBLE } from "../model/outline.js";
import { mark } from "../model/sentence_table.js";
import { BOARD, QUEUE } from "./layout.js";

/** @typedef {import("../model/outline.js").LogRecord} LogRecord */
/** @typedef {import("./pen.js").Sign} Sign */
/**
 * @typedef {object} Deed
 * @property {Sign} sign
 * @property {string} word For a label on its route.
 * @property {string} note For a line on its agent's card.
 * @property {[string, string][]} routes
 * @property {boolean} [stopped] It does not get through.
 */
/**
 * `held` is the record that the player is paused on. A `notable` one lingers.
 * @typedef {Deed & {offset: number, agent: string, ageMs: number, held: boolean, notable: boolean}} Act
 */

/** Below the longest pause, so that nothing hangs in the air while a run is quiet. */
export const FLIGHT_MS = 700;
export const LINGER_MS = 2400;
const RECIPIENTS_SHOWN = 2000;

/** @satisfies {Record<string, Sign>} */
export const SIGNS = {
  task: { shape: "dot", colour: "work" },
  result: { shape: "square", colour: "done" },
  entry: { shape: "square", colour: "text" },
  lease: { shape: "lock", colour: "text" },
  message: { shape: "diamond", colour: "message" },
  trouble: { shape: "triangle", colour: "trouble" },
  refusal: { shape: "cross", colour: "refusal" },
  plain: { shape: "ring", colour: "muted" },
};

/**
 * Oldest first.
 * @param {import("../model/player.js").Player} player
 * @returns {Act[]}
 */
export function actsOf(player) {
  const acts = [];
  for (const record of player.recent()) {
    const { offset } = record;
    const ageMs = player.beat - player.outline.beat[offset];
    const held = player.mode === "paused" && offset === player.offset;
    const kind = mark(record);
    const notable = TROUBLE.has(kind) || REFUSALS.has(kind) || kind === "message_sent";
    // It would only hide why the agent waits.
    if (kind === "task_extended") continue;
    if (!held && (player.runState.ended || ageMs >= (notable ? LINGER_MS : FLIGHT_MS))) continue;
    const agent = record.agent ?? record.by ?? QUEUE;
    acts.push({
      ...deed(record, kind, agent, player.outline.task(record.task)?.title ?? ""),
      offset,
      agent,
      ageMs,
      held,
      notable,
    });
  }
  return acts;
}

/**
 * @param {LogRecord} record
 * @param {string} kind Its mark.
 * @param {string} agent
 * @param {string} title Its task's.
 * @returns {Deed}
 */
function deed(record, kind, agent, title) {
  /** @type {(sign: Sign, word: string, note: string, to?: string, stopped?: boolean) => Deed} */
  const sends = (sign, word, note, to, stopped) => ({ sign, word, note, routes: to ? [[agent, to]] : [], stopped });
  switch (kind) {
    case "task_posted":
      return sends(SIGNS.task, "new task", `Posted ${title}`, QUEUE);
    case "task_claimed":
      return {
        sign: SIGNS.task,
        word: "claim",
        note: record.taken_from ? `Took over from ${record.taken_from}` : `Claimed, attempt ${record.attempt}`,
        routes: [[QUEUE, agent]],
      };
    case "task_done":
      return sends(SIGNS.result, "result", `Finished ${title}`, QUEUE);
    case "task_released":
      return sends(SIGNS.plain, "released", `Gave back ${title}`, QUEUE);
    case "task_failed":
      return sends(SIGNS.trouble, "failed", `Failed: ${title}`, QUEUE);
    case "task_lapsed":
      return sends(SIGNS.trouble, "taken back", "Its claim lapsed", QUEUE);
    case "task_dead":
      return sends(SIGNS.trouble, "dead", `Dead: ${title}`, QUEUE);
    case "task_duplicate":
      return sends(SIGNS.trouble, "too late", "Its result came too late", QUEUE, true);
    case "agent_lost":
      return sends(SIGNS.trouble, "lost", "Declared lost");
    case "spend_estimated":
      return sends(SIGNS.trouble, "estimate", "Charged an estimate");
    case "board_put":
      return sends(SIGNS.entry, "write", `Wrote ${record.key}`, BOARD);
    case "board_deleted":
      return sends(SIGNS.entry, "delete", `Deleted ${record.key}`, BOARD);
    case "board_conflict":
      return sends(SIGNS.trouble, "conflict", `Stale write to ${record.key}`, BOARD, true);
    case "lease_taken":
      return sends(SIGNS.lease, "lease", `Leased ${record.keys.join(", ")}`);
    case "lease_lapsed":
      return sends(SIGNS.trouble, "lapsed", "Its lease lapsed");
    case "lease_conflict":
      return sends(SIGNS.trouble, "held", `${record.holder} has the lease`, record.holder, true);
    case "tool_denied":
      return sends(SIGNS.refusal, "denied", `Denied: ${record.tool}`);
    case "guard_blocked":
      return sends(SIGNS.refusal, "blocked", `Blocked by ${record.guard}`);
    case "approval_asked":
      return sends(SIGNS.message, "", "Waits for a person");
    case "over_limit":
    case "refused": {
      const word = record.code.replaceAll("_", " ");
      const what = record.action ?? record.command;
      return sends(
        SIGNS.refusal,
        word,
        capital(what ? `${word}: ${what}` : word),
        record.command?.startsWith("board_") ? BOARD : QUEUE,
        true,
      );
    }
    case "message_sent":
    case "message_posed": {
      const routes = record.recipients.slice(0, RECIPIENTS_SHOWN).map((/** @type {string} */ to) => [agent, to]);
      if (kind === "message_posed")
        return { sign: SIGNS.refusal, word: "posing", note: `Posed as ${record.posing_as}`, routes };
      const word = record.ask ? "question" : record.reply_to ? "reply" : "message";
      return { sign: SIGNS.message, word, note: `“${record.body ?? record.body_preview}”`, routes };
    }
    default:
      return sends(SIGNS.plain, "", capital(kind.replace(/^agent_/, "").replaceAll("_", " ")));
  }
}

/** @param {string} text */
function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
