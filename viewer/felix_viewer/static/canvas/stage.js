// The swarm at the playhead, or its task graph.

import { actsOf } from "./acts.js";
import { drawAgents } from "./cards.js";
import { drawCounts, drawLabels, drawSpokes, drawTrips, tripsOf } from "./flows.js";
import { along, around, contains } from "./geometry.js";
import { Graph } from "./graph.js";
import { drawBoard, drawGlow, drawQueue } from "./hub.js";
import { Layout } from "./layout.js";
import { Roster } from "./roster.js";
import { Surface } from "./surface.js";
import { Viewport } from "./viewport.js";

/** @typedef {import("./surface.js").Selection} Selection */
/** @typedef {{box: import("./pen.js").Box, selection: Selection, tip: string}} Target Something that can be clicked. */
/**
 * All that one frame is drawn from.
 * @typedef {object} Scene
 * @property {import("./pen.js").Pen} pen
 * @property {import("../model/run_state.js").RunState} runState
 * @property {Roster} roster
 * @property {Layout} layout
 * @property {ReturnType<import("../model/run_state.js").RunState["waiters"]>} waiters
 * @property {import("./acts.js").Act[]} acts
 * @property {number} beat
 * @property {boolean} still Whether motion is unwanted.
 * @property {Selection} selection
 * @property {Target[]} targets Added to while drawing.
 */

export class Stage {
  /** @type {Target[]} */
  #targets = [];
  /** @type {{key: string, layout: Layout} | undefined} */
  #plan;
  #graph;
  #surface;
  #player;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {import("../model/player.js").Player} player
   * @param {(selection: Selection) => void} onSelect
   */
  constructor(canvas, player, onSelect) {
    this.#surface = new Surface(canvas);
    this.#player = player;
    this.viewport = new Viewport(this.#surface);
    this.#graph = new Graph(this.viewport);
    canvas.onclick = (event) => this.viewport.dragged || onSelect(this.#targetAt(event)?.selection ?? null);
    canvas.onpointermove = (event) => {
      const target = this.#targetAt(event);
      this.#surface.hint(target ? "pointer" : "default", target?.tip);
    };
  }

  /** @param {import("./surface.js").View} view */
  draw({ selection, graph }) {
    const [player, surface] = [this.#player, this.#surface];
    const { runState, beat } = player;
    const roster = Roster.of(player);
    const { viewport } = this;
    const changing = graph ? [player.outline.tasks.length, viewport.zoom, viewport.x, viewport.y].join() : beat;
    viewport.enabled = graph;
    // Until it is zoomed in, a finger on the graph scrolls the page.
    surface.canvas.style.touchAction = graph ? (viewport.zoom > 1 ? "none" : "pan-y") : "";
    if (!surface.begin([graph, changing, runState.offset, player.mode, roster.version, selection?.type, selection?.id]))
      return;
    const { pen, width, height } = surface;
    this.#targets = [];
    if (!runState.offset) return;
    if (graph) {
      this.#targets = this.#graph.draw(surface, player, selection);
      return;
    }
    const key = `${surface.version} ${roster.version}`;
    if (this.#plan?.key !== key) this.#plan = { key, layout: new Layout(width, height, roster) };
    const { layout } = this.#plan;
    drawSwarm({
      pen,
      runState,
      roster,
      layout,
      waiters: runState.waiters(),
      acts: actsOf(player),
      beat,
      still: surface.reducedMotion,
      selection,
      targets: this.#targets,
    });
  }

  /**
   * A moment with no past. Says whether it was drawn anew.
   * @param {Pick<Scene, "runState" | "roster" | "waiters">} moment
   */
  drawStill(moment) {
    const surface = this.#surface;
    if (!surface.begin(["still", moment.runState.offset])) return false;
    const layout = new Layout(surface.width, surface.height, moment.roster);
    drawSwarm({ ...moment, pen: surface.pen, layout, acts: [], beat: 0, still: true, selection: null, targets: [] });
    return true;
  }

  /** @param {MouseEvent} event */
  #targetAt(event) {
    const point = this.#surface.point(event);
    return this.#targets.find(({ box }) => contains(box, point));
  }
}

/** @param {Scene} scene */
function drawSwarm(scene) {
  const trips = tripsOf(scene);
  drawGlow(scene);
  drawSpokes(scene);
  drawTrips(scene, trips);
  drawQueue(scene);
  drawBoard(scene);
  drawAgents(scene);
  drawLabels(scene, trips, drawCounts(scene));
  for (const { act, curve } of trips) {
    if (!act.notable && !act.held) continue;
    scene.targets.push({
      box: around(along(curve, 0.46), 72, 32),
      selection: { type: "record", id: String(act.offset) },
      tip: act.note,
    });
  }
}
