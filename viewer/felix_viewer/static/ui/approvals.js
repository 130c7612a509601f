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
  const { runState, outline, viewer } = page.player;
  const known = runState.approvals.get(asked.offset);
  if (known) return part("Decision", h("div.history", {}, recordRow(page, known)));
  const moot = runState.whyMoot(asked.offset);
  if (moot) return part("Decision", h("p.muted", {}, `None was made, and none is needed: ${moot}.`));
  const isLive = page.player.offset === outline.head;
  if (known === undefined || asked.by === viewer.name || !page.may("approval.decide")) return undefined;
  // At an earlier moment it may wait, and yet have been settled since.
  const since =
    isLive || !asked.task ? [] : outline.find({ task: asked.task, kinds: CLOSINGS }, { from: outline.head, limit: 1 });
  if (since[0] > page.player.offset && outline.kindAt(since[0]) !== "task_requeued") return undefined;
  return decisionForm(page, asked);
}
