import { Stage } from "./canvas/stage.js";
import { Timeline } from "./canvas/timeline.js";
import { EmbeddedSource } from "./model/embedded_source.js";
import { Player } from "./model/player.js";
import { SocketSource } from "./model/socket_source.js";

const address = new URLSearchParams(location.hash.slice(1));
const embedded = document.getElementById("embedded-run");
const player = new Player(
  embedded ? new EmbeddedSource(JSON.parse(embedded.textContent)) : new SocketSource(address.get("token"), address.get("run") ?? undefined),
);
window.felix = { player };
document.documentElement.dataset.screen = "run";
const view = { selection: null, graph: false };
const select = (selection) => (view.selection = selection);
const stage = new Stage(document.getElementById("stage"), player, select);
const timeline = new Timeline(document.getElementById("timeline"), player, select);
document.getElementById("show-graph").onclick = () => (view.graph = true);
document.getElementById("show-stage").onclick = () => (view.graph = false);
player.open(Number(address.get("at")) || undefined);
requestAnimationFrame(function frame(now) {
  requestAnimationFrame(frame);
  player.tick(now);
  stage.draw(view);
  timeline.draw(view);
  document.documentElement.dataset.offset = player.offset;
});
