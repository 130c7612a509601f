// The tabs for what agents share: the board, leases and money.

import { h, render } from "./dom.js";
import { counted, dollars, duration, listed } from "./format.js";
import { amountsOf, spendBar, spendGauges } from "./gauges.js";
import { firstOf } from "./list.js";
import { empty, line, mono, row, searchBox } from "./parts.js";
import { quoteOf } from "./sentences.js";

/** @typedef {import("./side.js").Tab} Tab */
/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("../model/run_state.js").Budget} Budget */

/** @type {Tab} */
export function boardTab({ page, top, list }) {
  let query = "";
  const search = searchBox("Find a key", (text) => {
    query = text;
    list.rewind();
  });
  render(top, h("div.toolbar", {}, search));

  /** @param {import("../model/run_state.js").Entry} entry */
  function entryRow({ key, version, author }) {
    const record = page.record(version);
    const written = h("span.muted", {}, `${author} · `, mono(`v${version}`));
    return row(
      page,
      { type: "entry", id: key },
      "work",
      line(mono(key), written),
      line(record ? quoteOf(record) : "…"),
    );
  }

  /**
   * @param {string} key
   * @param {number} offset
   */
  function deletedRow(key, offset) {
    const lines = [line(h("s.mono", {}, key)), line(`deleted by ${page.player.outline.agentAt(offset)}`)];
    return row(page, { type: "entry", id: key }, "cancelled", ...lines);
  }

  return () => {
    const { outline, offset, runState } = page.player;
    const { board } = runState;
    /** @type {Map<string, number>} */
    const deleted = new Map();
    for (const at of outline.find({ kinds: ["board_deleted"] }, { from: offset })) {
      const key = outline.keys.list[outline.subject[at]];
      if (!board.has(key) && !deleted.has(key)) deleted.set(key, at);
    }
    const fits = (/** @type {string} */ key) => !query || key.toLowerCase().includes(query);
    const keys = [board, deleted].flatMap((each) => firstOf(each.keys(), list.reach, fits)).slice(0, list.reach);
    const keyRow = (/** @type {string} */ key) => {
      const entry = board.get(key);
      return entry ? entryRow(entry) : deletedRow(key, deleted.get(key) ?? 0);
    };
    const otherwise =
      board.size + deleted.size
        ? empty("No key fits", "Change the search.")
        : empty(
            "The board is empty",
            "What agents write for each other shows here, with every version and its author.",
          );
    list.show(keys, keyRow, otherwise);
  };
}

/** @type {Tab} */
export function leasesTab({ page, list }) {
  return () => {
    const otherwise = empty(
      "No lease is held at this moment",
      "The log's filter for leases shows who held what before.",
    );
    list.show(firstOf(page.player.runState.leases.values(), list.reach), (lease) => leaseRow(page, lease), otherwise);
  };
}

/**
 * @param {Page} page
 * @param {import("../model/run_state.js").Lease} lease
 */
export function leaseRow(page, { fence, agent, keys, shared, reason, task }) {
  const { outline, runState } = page.player;
  return row(
    page,
    { type: "record", id: `${fence}` },
    "work",
    line(mono(listed(keys)), agent),
    line(reason ?? task, `${shared ? "shared" : "exclusive"} for ${duration(runState.timeMs - outline.time[fence])}`),
  );
}

/** @type {Tab} */
export function spendTab({ page, top, list }) {
  const { player } = page;

  /** @param {Budget} budget */
  function budgetRow(budget) {
    const [type, id] = [
      budget.scope.startsWith("task/") ? "task" : "agent",
      budget.scope.slice(budget.scope.indexOf("/") + 1),
    ];
    const amounts = amountsOf(budget, player.runState.shortfalls).reduce((one, other) =>
      other.refusing > one.refusing || (other.refusing === one.refusing && other.share > one.share) ? other : one,
    );
    const { spent, limit, spoken } = amounts;
    const name = type === "task" ? (player.outline.task(id)?.title ?? id) : h("b", {}, id);
    const amount = mono([spoken(spent), limit !== null && h("span.muted", {}, ` of ${spoken(limit)}`)]);
    const selection = /** @type {import("./page.js").Selection} */ ({ type, id });
    return row(
      page,
      selection,
      type === "task" ? "plain" : "work",
      line(name, amount),
      limit === null ? line(type, counted(budget.spent_tokens, "token")) : spendBar(amounts),
    );
  }

  return () => {
    const { budgets, reservations, agents } = player.runState;
    const run = budgets.get("run");
    const [{ unit, reserved, spoken }, second] = amountsOf(run, player.runState.shortfalls);
    let estimated = 0;
    for (const each of reservations.values()) if (each.estimate) estimated += each[unit];
    const other =
      unit === "microusd"
        ? counted(run?.spent_tokens ?? 0, "token")
        : run?.spent_microusd && dollars(run.spent_microusd);
    const notes = [
      second ? undefined : other || undefined,
      `${spoken(reserved)} reserved`,
      estimated > 0 && h("span.toned.trouble", {}, `${spoken(estimated)} estimated`),
    ];
    const figures = h(
      "div.figures",
      {},
      notes.map((note) => note && h("span", {}, note)),
    );
    render(top, h("div.total", {}, spendGauges(run, player.runState.shortfalls), figures));
    const ofAgents = [...agents.keys()].flatMap((name) => budgets.get(`agent/${name}`) ?? []);
    ofAgents.sort((one, other) => other.spent_microusd - one.spent_microusd || other.spent_tokens - one.spent_tokens);
    const ofTasks = firstOf(budgets.values(), list.reach, ({ scope }) => scope.startsWith("task/"));
    const otherwise = empty(
      "Nothing has been spent",
      "Set a limit with ",
      h("code", {}, "agents-tool budget set"),
      ".",
    );
    list.show([...ofAgents, ...ofTasks], budgetRow, otherwise);
  };
}
