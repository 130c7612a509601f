// The detail of whatever is selected, as it stood at the playhead.

import { REFUSALS } from "../model/outline.js";
import { stateOf } from "../model/run_state.js";
import { Refusal } from "../model/source.js";
import { h } from "./dom.js";
import { entryDetail } from "./entry_detail.js";
import { clock, counted, dollars, number } from "./format.js";
import { history } from "./history.js";
import { firstOf } from "./list.js";
import { orRefusal } from "./page.js";
import { button, empty, facts, glyph, link, mono, part, pill } from "./parts.js";
import { recordDetail } from "./record_detail.js";
import { leaseRow } from "./sharing_tabs.js";
import { holdUp, taskRow } from "./tasks_tab.js";
import { textPart } from "./texts.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./dom.js").Leaf} Leaf */

const RELATED_ROWS = 8;
const STATE_TONES = { new: "blocked", idle: "ready", busy: "work", left: "cancelled", lost: "trouble" };
const DETAILS = { task: taskDetail, agent: agentDetail, entry: entryDetail, record: recordDetail };

/**
 * @param {Page} page
 * @param {import("./page.js").Selection} selection
 */
export function detailOf(page, { type, id }) {
  return h("article", { key: `${type} ${id}` }, DETAILS[type](page, id));
}

/**
 * @param {Page} page
 * @param {string} id
 * @returns {Leaf[]}
 */
function taskDetail(page, id) {
  const { outline, runState, offset } = page.player;
  const task = outline.task(id);
  if (!task) return [empty("No such task", `This run has no task ${id}.`)];
  const status = runState.status(id);
  if (!status) return [h("h2", {}, task.title), notYet(page, "posted", task.posted)];
  const latest = (/** @type {string} */ kind) =>
    page.record(outline.find({ task: id, kinds: [kind] }, { from: offset, limit: 1 })[0]);
  const [posted, claim] = [asItStands(page, task), latest("task_claimed")];
  const requeueable = (status === "dead" || status === "cancelled") && page.may("task.manage");
  const { retryMs, unfunded } = holdUp(page, id);
  const badges = [pill(status, unfunded ? "out of budget" : retryMs ? "retrying" : status), mono(id)];
  return [
    h("div.heading", {}, h("div.badges", {}, badges), h("h2", {}, posted?.title ?? task.title)),
    requeueable && h("div", { key: "requeue" }, h("button.primary", { onclick: () => requeue(page, id) }, "Requeue")),
    facts([
      ["posted by", posted?.by && link(page, "agent", posted.by)],
      ["updated by", posted?.updatedBy && link(page, "agent", posted.updatedBy)],
      ["redo of", posted?.redo_of && link(page, "task", posted.redo_of)],
      ["assignee", posted?.assignee && link(page, "agent", posted.assignee)],
      [status === "claimed" ? "claimed by" : "last claimed by", claim?.by && link(page, "agent", claim.by)],
      ["attempt", claim && posted && `${claim.attempt} of ${posted.max_attempts}`],
      ["next attempt", retryMs ? clock(retryMs) : undefined],
      ["queue", task.queue !== "default" && task.queue],
      ["priority", posted && `${posted.priority}`],
      ["spent", spent(runState.budgets.get(`task/${id}`))],
    ]),
    textPart(page, "Body", posted, "body"),
    status === "done"
      ? textPart(page, "Result", latest("task_done"), "result")
      : textPart(page, "Last failure", latest("task_failed"), "reason"),
    related(page, "Needs", task.after, (each) => taskRow(page, each)),
    history(page, { task: id }),
  ];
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

/**
 * @param {Page} page
 * @param {string} name
 * @returns {Leaf[]}
 */
function agentDetail(page, name) {
  const { outline, runState, offset } = page.player;
  const agent = runState.agents.get(name);
  const [added] = outline.find({ agent: name, kinds: ["agent_added"] }, { from: 1, step: 1, limit: 1 });
  if (!added) return [empty("No such agent", `This run has no agent ${name}.`)];
  if (!agent) return [h("h2", {}, name), notYet(page, "added", added)];
  const count = (/** @type {Iterable<string>} */ kinds) =>
    outline.find({ agent: name, kinds }, { from: offset }).length;
  const [state, refusals] = [stateOf(agent), count(REFUSALS)];
  const badges = [
    pill(STATE_TONES[state], state),
    agent.revoked && pill("trouble", "revoked"),
    h("span.muted", {}, agent.role),
  ];
  const attempts = button([glyph("refusal"), counted(refusals, "refused attempt")], () =>
    page.update({ injection: name, selection: null }),
  );
  const leases = firstOf(runState.leases.values(), Infinity, (lease) => lease.agent === name);
  const grants = Object.entries(page.record(added)?.grants ?? {});
  return [
    h("div.heading", {}, h("div.badges", {}, badges), h("h2", {}, name)),
    refusals > 0 && h("div", { key: "refusals" }, attempts),
    facts([
      ["tasks done", number(count(["task_done"]))],
      ["spent", spent(runState.budgets.get(`agent/${name}`))],
    ]),
    related(page, "Working on", [...agent.claims.keys()], (task) => taskRow(page, task)),
    related(page, "Leases", leases, (lease) => leaseRow(page, lease)),
    h(
      "details",
      { key: "grants" },
      h("summary.label", {}, "Grants when added"),
      facts(grants.map(([action, patterns]) => [action, mono(patterns.join(", "))])),
    ),
    history(page, { agent: name }),
  ];
}

/**
 * @template Item
 * @param {Page} page
 * @param {string} title
 * @param {Item[]} items
 * @param {(item: Item) => Leaf} row
 */
function related(page, title, items, row) {
  const limit = page.choices.get(title) ?? RELATED_ROWS;
  const left = items.length - limit;
  const more = left > 0 && button(`Show more (${number(left)} left)`, () => page.choose(title, limit + 50));
  return items.length > 0 && part(title, h("div.history", {}, items.slice(0, limit).map(row)), more);
}

/**
 * @param {Page} page
 * @param {string} verb
 * @param {number} offset
 */
function notYet(page, verb, offset) {
  return empty(
    `Not ${verb} by this point in the run`,
    button(`Go to #${number(offset)}`, () => page.player.seek(offset)),
  );
}

/** @param {import("../model/run_state.js").Budget | undefined} budget */
function spent(budget) {
  if (!budget) return undefined;
  const limit = budget.limit_microusd === null ? "" : ` of ${dollars(budget.limit_microusd)}`;
  return mono(`${dollars(budget.spent_microusd)}${limit} · ${counted(budget.spent_tokens, "token")}`);
}

/**
 * @param {Page} page
 * @param {string} task
 */
async function requeue(page, task) {
  const answer = await orRefusal(page.player.source.command("task_requeue", { task }));
  page.toast(answer instanceof Refusal ? answer.message : `Requeued ${task}.`);
  if (!(answer instanceof Refusal)) page.player.goLive();
}
