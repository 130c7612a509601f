import { byId, render } from "./dom.js";
import { spendGauges, taskBar, taskFigures } from "./gauges.js";

const CONNECTIONS = {
  connecting: ["plain", "Connecting"],
  open: ["done", "Connected"],
  down: ["trouble", "Reconnecting"],
  offline: ["plain", "Export"],
  refused: ["refusal", "Refused"],
};

/** @typedef {Pick<import("../model/player.js").Player, "mode" | "speed" | "runState" | "connection">} Moment */

/** @param {{run: string, player: Moment}} page */
export function renderHeader({ run, player }) {
  const { runState } = player;
  const [tone, state] = CONNECTIONS[player.connection.state];
  const mode = modeOf(player);
  render(byId("run-name"), run);
  render(byId("goal"), runState.goal);
  byId("goal").title = runState.goal;
  render(byId("mode"), mode);
  byId("mode").classList.toggle("work", mode === "Live");
  render(byId("progress"), taskFigures(runState.counts), taskBar(runState.counts));
  render(byId("budget"), spendGauges(runState.budgets.get("run"), runState.shortfalls));
  render(byId("connection"), state);
  byId("connection").className = `in-run ${tone}`;
}

/** @param {Moment} player */
function modeOf({ mode, speed, runState, connection }) {
  if (mode === "paused") return "Paused";
  if (mode === "playing") return `Replaying at ${speed}×`;
  if (runState.ended) return "Ended";
  return connection.state === "open" ? "Live" : "Last seen";
}
