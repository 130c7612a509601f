// One run on one screen. However many records arrive, the page renders at most once a frame.

import { Stage } from "../canvas/stage.js";
import { Timeline } from "../canvas/timeline.js";
import { Needs } from "../model/needs.js";
import { SocketSource } from "../model/socket_source.js";
import { addressKeeper, applyAddress } from "./address.js";
import { byId } from "./dom.js";
import { Glance } from "./glance.js";
import { renderHeader } from "./header.js";
import { bindKeys } from "./keys.js";
import { showCount } from "./needs.js";
import { showRefusal, showScreen, showWaiting } from "./notices.js";
import { Page } from "./page.js";
import { Scene } from "./scene.js";
import { Side } from "./side.js";
import { Transport } from "./transport.js";

/** While the run moves, text changes no more often than this. Nobody could read it faster. */
const MOVING_RENDER_MS = 45;

/**
 * Returns what moves the page to another address in the same run.
 * @param {import("../model/player.js").Player} player
 * @param {URLSearchParams} address
 * @param {string} token
 */
export function showRun(player, address, token) {
  const page = new Page(player, needsOf(player));
  const select = page.select.bind(page);
  const stage = new Stage(/** @type {HTMLCanvasElement} */ (byId("stage")), player, select);
  const timeline = new Timeline(/** @type {HTMLCanvasElement} */ (byId("timeline")), player, select);
  const [scene, transport, side] = [new Scene(page, stage.viewport), new Transport(page), new Side(page)];
  const keepAddress = addressKeeper(page);
  const glance = new Glance(player, stage);
  let renderedMs = -Infinity;
  bindKeys(page, transport, side);

  function draw() {
    const view = { selection: side.highlight, graph: page.view === "graph" };
    stage.draw(view);
    timeline.draw(view);
  }

  function render() {
    page.stale = false;
    showScreen("run");
    byId("run").inert = false;
    byId("outage").hidden = player.connection.state !== "down";
    renderHeader(page);
    for (const area of [scene, transport, side]) area.render();
    page.fetchMissing();
    document.documentElement.dataset.offset = `${player.offset}`;
  }

  /** @param {number} nowMs */
  function frame(nowMs) {
    const { connection } = player;
    if (connection.refusal) return shut(connection.refusal, token);
    requestAnimationFrame(frame);
    if (!player.offset) return glance.draw() || showWaiting(connection);
    player.tick(nowMs);
    scene.tick();
    // Setting a canvas's font makes the browser restyle whatever has changed, so the canvases go first.
    draw();
    if (page.stale && (player.mode === "paused" || nowMs - renderedMs >= MOVING_RENDER_MS)) {
      renderedMs = nowMs;
      render();
    }
    keepAddress();
  }

  // A canvas learns its size only after a frame's script. Until it is drawn at that size, a click on it lands elsewhere.
  // Observers are called in the order in which they were made, so each canvas's own has run by then.
  const resized = new ResizeObserver(() => player.offset && draw());
  for (const id of ["stage", "timeline"]) resized.observe(byId(id));

  const title = () => (page.run && !player.connection.refusal ? `${page.run} · Felix` : "Felix");
  if (page.needs) showCount(page.needs, title);
  const moment = applyAddress(page, address);
  const wantsThePresent = moment === undefined && page.view === "stage" && !page.topic;
  if (wantsThePresent && player.source instanceof SocketSource) glance.follow(player.source);
  player.open(moment).then(() => {
    document.title = title();
    page.needs?.look();
  });
  requestAnimationFrame(frame);
  return (/** @type {URLSearchParams} */ next) => {
    const offset = applyAddress(page, next);
    if (player.offset) return offset === undefined ? player.goLive() : player.seek(offset);
    location.reload();
  };
}

/** @param {import("../model/player.js").Player} player */
function needsOf(player) {
  if (!(player.source instanceof SocketSource)) return undefined;
  let head = 0;
  return new Needs(player.source, () => {
    const hasNews = player.outline.head > head;
    head = player.outline.head;
    return hasNews;
  });
}

/**
 * A token that is refused keeps nothing of the run on the page.
 * @param {import("../model/source.js").Refusal} refusal
 * @param {string} token
 */
function shut(refusal, token) {
  for (const element of document.querySelectorAll("#run, #outage, dialog, .in-run")) element.remove();
  delete document.documentElement.dataset.offset;
  document.title = "Felix";
  byId("needs").hidden = true;
  showRefusal(refusal, token);
}
