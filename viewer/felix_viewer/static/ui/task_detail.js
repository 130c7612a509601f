// A task: where it stands, what is in its way, and how it got there.

import { blockersOf, unfinishedNeeds } from "../model/blockers.js";
import { CALLS } from "../model/conversation.js";
import { CHANGE } from "./backlog.js";
import { h } from "./dom.js";
import { clock, counted, excerpt, number } from "./format.js";
import { requeueForm } from "./forms.js";
import { spentWords } from "./gauges.js";
import { history } from "./history.js";
import { button, empty, facts, glyph, link, mono, notYet, part, pill, related } from "./parts.js";
import { recordRow } from "./record_row.js";
import { sentence } from "./sentences.js";
import { holdUp, taskRow } from "./tasks_tab.js";
import { textPart } from "./texts.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./dom.js").Leaf} Leaf */

const CAUSES_NAMED = 5;
const FAILURES = ["task_failed", "task_lapsed"];

/**
 * @param {Page} page
 * @param {string} id
 * @returns {Leaf[]}
 */
export function taskDetail(page, id) {
  const { outline, runState } = page.player;
  const task = outline.task(id);
  if (!task) return [empty("No such task", `This run has no task ${id}.`)];
  const status = runState.status(id);
  if (!status) return [h("h2", {}, task.title), notYet(page, "posted", task.posted)];
  const [posted, claim] = [asItStands(page, task), page.latest(id, "task_claimed")];
  const { retryMs, unfunded } = holdUp(page, id);
  const badges = [pill(status, unfunded ? "out of budget" : retryMs ? "retrying" : status), mono(id)];
  const change = [id, id.replace(/\/[a-z]+-\d+$/, "")].find((each) => runState.board.has(CHANGE + each));
  const ways = [
    conversationButton(page, id),
    change && button("Its change", () => page.select({ type: "change", id: change })),
  ];
  const asked = runState.awaitedApprovals().filter((at) => outline.taskAt(at) === id);
  const needs = [...new Set([...unfinishedNeeds(runState, id), ...task.after])];
  return [
    h("div.heading", {}, h("div.badges", {}, badges), h("h2", {}, posted?.title ?? task.title)),
    requeuePart(page, id),
    ways.some(Boolean) && h("div.badges", { key: "ways" }, ways),
    inTheWay(page, id),
    related(page, "Waits for a person", asked, (at) => recordRow(page, at)),
    facts([
      ["posted by", posted?.by && link(page, "agent", posted.by)],
      ["updated by", posted?.updatedBy && link(page, "agent", posted.updatedBy)],
      ["redo of", posted?.redo_of && link(page, "task", posted.redo_of)],
      ["assignee", posted?.assignee && link(page, "agent", posted.assignee)],
      [status === "claimed" ? "claimed by" : "last claimed by", claim?.by && link(page, "agent", claim.by)],
      ["taken over from", claim?.taken_from && link(page, "agent", claim.taken_from)],
      ["attempt", claim && posted && `${claim.attempt} of ${posted.max_attempts}`],
      ["next attempt", retryMs ? clock(retryMs) : undefined],
      ["queue", task.queue !== "default" && task.queue],
      ["priority", posted && `${posted.priority}`],
      ["spent", spentWords(runState.budgets.get(`task/${id}`))],
    ]),
    textPart(page, "Body", posted, "body"),
    status === "done" ? textPart(page, "Result", page.latest(id, "task_done"), "result") : lastFailure(page, id),
    related(page, "Needs", needs, (each) => taskRow(page, each)),
    history(page, { task: id }),
  ];
}

/**
 * Nothing for a task that has made no call by now.
 * @param {Page} page
 * @param {string} task
 */
export function conversationButton(page, task) {
  const calls = page.player.outline.find({ task, kinds: CALLS }, { from: page.player.offset, limit: 1 });
  return calls.length > 0 && button("Conversation", () => page.go({ topic: { task } }));
}

/**
 * @param {Page} page
 * @param {string} task
 */
export function requeuePart(page, task) {
  const { outline, runState, offset } = page.player;
  const status = runState.status(task);
  if ((status !== "dead" && status !== "cancelled") || !page.may("task.manage")) return undefined;
  const [since] = outline.find({ task, kinds: [`task_${status}`] }, { from: offset, limit: 1 });
  return requeueForm(page, task, since, { dead: status === "dead", isChange: runState.board.has(CHANGE + task) });
}

/**
 * The tasks at the root of a wait, however far back they are.
 * @param {Page} page
 * @param {string} id
 */
export function inTheWay(page, id) {
  const { runState } = page.player;
  const { ancestors, causes, stuck } = blockersOf(runState, id);
  if (!ancestors.size || runState.status(id) !== "blocked") return undefined;
  const limit = page.choices.get("causes") ?? CAUSES_NAMED;
  const named = causes.slice(0, limit).map((cause) => {
    const [status = "plain", holder] = [runState.status(cause), runState.holders.get(cause)];
    const failure = status === "dead" && page.latest(cause, ...FAILURES);
    const why =
      failure &&
      (failure.reason ??
        failure.reason_preview ??
        (failure.cause === "timeout" ? "it ran out of time" : "its agent was lost"));
    const words = [` is ${status}${holder ? ` by ${holder}` : ""}`, why && h("span.muted", {}, `: ${excerpt(why)}`)];
    return h("p.cause", { key: cause }, glyph(status), h("span", {}, link(page, "task", cause), words));
  });
  const more =
    causes.length > limit &&
    button(`Show more (${number(causes.length - limit)} left)`, () => page.choices.set("causes", 10 * limit));
  const advice = stuck
    ? ` It cannot start until ${causes.length > 1 ? "those above are" : "the one above is"} requeued.`
    : "";
  return part(
    "In the way",
    named,
    more,
    h("p.muted", {}, `It waits for ${counted(ancestors.size, "unfinished task")}.${advice}`),
  );
}

/**
 * @param {Page} page
 * @param {string} id
 */
function lastFailure(page, id) {
  const failure = page.latest(id, ...FAILURES);
  const said = failure && part("Last failure", h("p.said", {}, sentence(failure, page.player.outline)));
  return textPart(page, "Last failure", failure, "reason") ?? said;
}

/**
 * A task's post, with its updates up to the playhead laid over it. Nothing until all of them are at hand.
 * @param {Page} page
 * @param {import("../model/outline.js").TaskRow} task
 */
function asItStands(page, task) {
  const { outline, offset } = page.player;
  const updates = outline.find({ task: task.id, kinds: ["task_updated"] }, { from: offset }).reverse();
  const [posted, ...edits] = [task.posted, ...updates].map((at) => page.record(at));
  if (!posted) return undefined;
  const now = { ...posted };
  for (const edit of edits) {
    if (!edit) return undefined;
    if ("body" in edit || "body_ref" in edit) now.body = now.body_ref = undefined;
    if (edit.unassigned) now.assignee = undefined;
    Object.assign(now, edit, { by: posted.by, updatedBy: edit.by });
  }
  return now;
}
