// Tasks, with those that someone holds or has to look at first.

import { Roster } from "../canvas/roster.js";
import { STATUSES } from "../model/run_state.js";
import { h, render } from "./dom.js";
import { clock, number } from "./format.js";
import { empty, line, menu, mono, row, searchBox } from "./parts.js";

/** @type {import("../model/run_state.js").Status[]} */
export const ORDER = ["claimed", "dead", "ready", "blocked", "done", "cancelled"];

/** @type {import("./side.js").Tab} */
export function tasksTab({ page, top, list }) {
  const { player } = page;
  let [query, only] = ["", ""];
  /** @type {boolean[]} Whether each task fits the query. Each is read once, until some task is edited. */
  let fits = [];
  let revision = 0;

  /** @param {string} text */
  function search(text) {
    [query, fits] = [text, []];
    list.rewind();
  }

  /** @param {string} status */
  function filter(status) {
    only = status;
    list.rewind();
  }

  function indexes() {
    const { statuses, taskCount, counts } = player.runState;
    const { reach } = list;
    if (revision !== player.outline.revision) [fits, revision] = [[], player.outline.revision];
    while (query && fits.length < taskCount) {
      const { id, title } = player.outline.tasks[fits.length];
      fits.push(id.toLowerCase().includes(query) || title.toLowerCase().includes(query));
    }
    const found = [];
    for (const status of ORDER.filter((each) => counts[each] && (!only || each === only))) {
      const code = STATUSES.indexOf(status);
      const step = status === "done" ? -1 : 1;
      for (let at = step > 0 ? 0 : taskCount - 1; at >= 0 && at < taskCount && found.length < reach; at += step) {
        if (statuses[at] === code && (!query || fits[at])) found.push(at);
      }
    }
    return found;
  }

  return () => {
    const { counts, taskCount } = player.runState;
    const statuses = ORDER.map((status) => [status, `${status} (${number(counts[status])})`]);
    const filters = menu("Status", [["", `All (${number(taskCount)})`], ...statuses], only, filter);
    render(top, h("div.toolbar", {}, searchBox("Find a task", search), filters));
    const otherwise = taskCount
      ? empty("No task fits", "Change the search or the status.")
      : empty("No tasks yet", "A planner posts them, and so does ", h("code", {}, "agents-tool task post"), ".");
    list.show(indexes(), (at) => taskRow(page, player.outline.tasks[at].id), otherwise);
  };
}

/**
 * @param {import("./page.js").Page} page
 * @param {string} id
 */
export function taskRow(page, id) {
  const { outline, runState } = page.player;
  const { title, queue } = outline.task(id);
  const status = runState.status(id) ?? "plain";
  const agent = status === "done" ? Roster.of(page.player).finisher(id) : runState.holders.get(id);
  const { retryMs, unfunded } = holdUp(page, id);
  const waiting = unfunded ? "out of budget" : retryMs && `retrying at ${clock(retryMs)}`;
  const words = waiting || (agent ? `${status} by ${agent}` : status);
  const state = h(`span.toned.${status}`, {}, words);
  return row(
    page,
    { type: "task", id },
    status,
    line(title),
    line(mono(queue === "default" ? id : `${id} · ${queue}`), state),
  );
}

/**
 * What a blocked task waits for at the playhead, if not for another task: the end of its back-off, or a raise.
 * @param {import("./page.js").Page} page
 * @param {string} id
 * @returns {{retryMs?: number, unfunded?: boolean}}
 */
export function holdUp(page, id) {
  const { outline, runState } = page.player;
  if (runState.ended || runState.status(id) !== "blocked") return {};
  // One that waits for another has never been tried, and the search for its failure would read the whole outline.
  if (outline.task(id).after.some((each) => runState.status(each) !== "done")) return {};
  const cause = page.latest(id, "task_failed", "task_unfunded");
  return { retryMs: cause?.retry_ms, unfunded: cause?.kind === "task_unfunded" };
}
