import { byId, render } from "./dom.js";
import { spendBar, spendFigure, taskBar, taskFigures } from "./gauges.js";

const CONNECTIONS = {
  connecting: ["plain", "Connecting"],
  open: ["done", "Connected"],
  down: ["trouble", "Reconnecting"],
  offline: ["plain", "Export"],
  refused: ["refusal", "Refused"],
};

/** @param {import("../model/player.js").Player} player */
export function renderHeader(player) {
  const { picture } = player;
  const [tone, state] = CONNECTIONS[player.connection.state];
  const mode = modeOf(player);
  const title = `${picture.run} · Felix`;
  if (document.title !== title) document.title = title;
  render(byId("run-name"), picture.run);
  render(byId("goal"), picture.goal);
  byId("goal").title = picture.goal;
  render(byId("mode"), mode);
  byId("mode").classList.toggle("work", mode === "Live");
  render(byId("progress"), taskFigures(picture.counts), taskBar(picture.counts));
  render(byId("budget"), spendFigure(picture.pots.get("run")), spendBar(picture.pots.get("run")));
  render(byId("connection"), state);
  byId("connection").className = `in-run ${tone}`;
}

/** @param {import("../model/player.js").Player} player */
function modeOf({ mode, speed, picture, connection }) {
  if (mode === "paused") return "Paused";
  if (mode === "playing") return `Replaying at ${speed}×`;
  if (picture.ended) return "Ended";
  return connection.state === "open" ? "Live" : "Last seen";
}
