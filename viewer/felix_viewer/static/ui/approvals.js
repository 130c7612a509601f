// What waits for a person in this run: the tab that lists it, and the part of a detail that decides it.

import { h } from "./dom.js";
import { decisionForm } from "./forms.js";
import { gist } from "./json_text.js";
import { empty, line, part, row } from "./parts.js";
import { recordRow } from "./record_row.js";
import { request } from "./sentences.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("../model/outline.js").LogRecord} LogRecord */

const CLOSINGS = ["task_done", "task_cancelled", "task_requeued"];
const LATER_RECORDS_READ = 200;

/** @type {import("./side.js").Tab} */
export function approvalsTab({ page, list }) {
  /** @param {number} id */
  function approvalRow(id) {
    const { runState } = page.player;
    const [decided, moot] = [runState.approvals.get(id), runState.whyMoot(id)];
    const [asked, decision] = [page.record(id), page.record(decided)];
    const undecided = moot ? h("span.muted", {}, "not needed") : h("span.toned.message", {}, "waiting");
    const question = asked && gist(asked.question ?? asked.question_preview);
    const lines = [
      line(asked ? request(asked) : "…", decided ? decision?.answer.slice(0, 24) : undecided),
      line(question),
    ];
    return row(page, { type: "record", id: `${id}` }, decided || moot ? "plain" : "message", ...lines);
  }

  return () => {
    const { runState } = page.player;
    const ids = new Set([...runState.awaitedApprovals(), ...[...runState.approvals.keys()].reverse()]);
    list.show([...ids], approvalRow, empty("No approvals", "Nothing in this run waits for a person's decision."));
  };
}

/**
 * The decision on an approval, or the means to make it.
 * @param {Page} page
 * @param {LogRecord} asked
 */
export function decisionPart(page, asked) {
  const { runState, viewer } = page.player;
  const known = runState.approvals.get(asked.offset);
  if (known) return part("Decision", h("div.history", {}, recordRow(page, known)));
  const moot = runState.whyMoot(asked.offset);
  if (moot) return part("Decision", h("p.muted", {}, `None was made, and none is needed: ${moot}.`));
  if (known === undefined || asked.by === viewer.name || !page.may("approval.decide")) return undefined;
  const later = settledSince(page, asked);
  return later ? part("Later", h("div.history", {}, recordRow(page, later))) : decisionForm(page, asked);
}

/**
 * The offset of what ends the wait for an approval after the playhead, if anything does.
 * @param {Page} page
 * @param {LogRecord} asked
 */
function settledSince(page, { offset, task }) {
  const { outline } = page.player;
  const since = (/** @type {string[]} */ kinds) =>
    outline.find({ task, kinds }, { from: page.player.offset + 1, step: 1, limit: LATER_RECORDS_READ });
  const closing = task && since(CLOSINGS).at(-1);
  const decision = since(["approval_decided"]).find((at) => page.record(at)?.approval === offset);
  return decision ?? (closing && outline.kindAt(closing) !== "task_requeued" ? closing : undefined);
}
