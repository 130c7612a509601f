// An agent: what it holds, what it may do, and what it has done.

import { Roster } from "../canvas/roster.js";
import { CALLS } from "../model/conversation.js";
import { stateOf } from "../model/run_state.js";
import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { spentWords } from "./gauges.js";
import { history } from "./history.js";
import { firstOf } from "./list.js";
import { button, empty, facts, glyph, mono, notYet, pill, related } from "./parts.js";
import { recordRow } from "./record_row.js";
import { leaseRow } from "./sharing_tabs.js";
import { taskRow } from "./tasks_tab.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./dom.js").Leaf} Leaf */

const STATE_TONES = {
  person: "message",
  new: "blocked",
  idle: "ready",
  busy: "work",
  waiting: "message",
  left: "cancelled",
  lost: "trouble",
};

/**
 * @param {Page} page
 * @param {string} name
 * @returns {Leaf[]}
 */
export function agentDetail(page, name) {
  const { outline, runState, offset } = page.player;
  const agent = runState.agents.get(name);
  const [added] = outline.find({ agent: name, kinds: ["agent_added"] }, { from: 1, step: 1, limit: 1 });
  if (!added) return [empty("No such agent", `This run has no agent ${name}.`)];
  if (!agent) return [h("h2", {}, name), notYet(page, "added", added)];
  const [roster, waiters] = [Roster.of(page.player), runState.waiters()];
  const [state, refusals] = [stateOf(agent, waiters), roster.tally("refused", name)];
  const calls = outline.find({ agent: name, kinds: CALLS }, { from: offset });
  const outside =
    calls.some((at) => !outline.subject[at]) &&
    button("Calls outside any task", () => page.go({ topic: { agent: name } }));
  const badges = [
    pill(STATE_TONES[state], state),
    agent.revoked && pill("trouble", "revoked"),
    state !== "person" && h("span.muted", {}, agent.role),
  ];
  const attempts = button([glyph("refusal"), counted(refusals, "refused attempt")], () =>
    page.go({ injection: name, selection: null }),
  );
  const leases = firstOf(runState.leases.values(), Infinity, (lease) => lease.agent === name);
  const grants = Object.entries(page.record(added)?.grants ?? {});
  return [
    h("div.heading", {}, h("div.badges", {}, badges), h("h2", {}, name)),
    (refusals > 0 || outside) && h("div.badges", { key: "more" }, refusals > 0 && attempts, outside),
    facts([
      ["tasks done", number(roster.tally("done", name))],
      ["spent", spentWords(runState.budgets.get(`agent/${name}`))],
    ]),
    related(page, "Waits for a person", [waiters.get(name) ?? []].flat(), (at) => recordRow(page, at)),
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
