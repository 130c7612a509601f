// The task graph. What holds up the selected task is lit, and the rest is dimmed.

import { blockersOf, unfinishedNeeds } from "../model/blockers.js";
import { STATUSES } from "../model/run_state.js";
import { Arrangement, linkKey, MOST_CELLS } from "./arrangement.js";
import { along, apart, link, middle, overlap, rank, trace } from "./geometry.js";
import { DIMMED, drawBlock, drawTask, spotOf } from "./graph_nodes.js";
import { Layers } from "./layers.js";
import { figure, TASK_SIGNS } from "./pen.js";

/** @typedef {import("./pen.js").Box} Box */
/** @typedef {import("./pen.js").Point} Point */
/** @typedef {import("./arrangement.js").Node} Node */
/**
 * Tasks are indexes of the outline's.
 * @typedef {object} Sheet
 * @property {import("./pen.js").Pen} pen
 * @property {import("../model/run_state.js").RunState} runState
 * @property {import("./stage.js").Target[]} targets
 * @property {number} cells How many a block may have.
 * @property {number[]} marked
 * @property {Set<number>} [lit] The selected task and its unfinished ancestors, if it has any.
 * @property {Set<number>} causes Those among them that are dead or cancelled.
 */

const MARGIN_PX = 16;
/** Above the graph are the buttons that zoom, and below it the legend. */
const [TOOLS_PX, LEGEND_PX] = [40, 32];
/** The cells of all blocks in view together, which bounds the cost of a frame. */
const CELLS_IN_ALL = 2400;
const COUNTED_LINKS = 24;
const HELD_WITHIN_PX = 6;

export class Graph {
  #layers = new Layers();
  #revision = 0;
  /** @type {{key: string, arrangement: Arrangement} | undefined} */
  #plan;
  /** @type {string | undefined} */
  #selected;
  /** @type {{id: string, point: Point} | undefined} The task that stays under the pointer from notch to notch. */
  #held;
  /** @type {Pick<Sheet, "targets" | "cells">} */
  #last = { targets: [], cells: MOST_CELLS };
  #viewport;

  /** @param {import("./viewport.js").Viewport} viewport */
  constructor(viewport) {
    this.#viewport = viewport;
  }

  /**
   * @param {import("./surface.js").Surface} surface
   * @param {import("../model/player.js").Player} player
   * @param {import("./surface.js").Selection} selection
   */
  draw({ pen, width, height }, { runState, outline, mode }, selection) {
    if (!runState.taskCount) {
      pen.text("No task has been posted yet.", width / 2, height / 2, { size: 14, colour: "muted", align: "center" });
      return [];
    }
    const wide = width >= 620;
    const frame = { x: MARGIN_PX, y: TOOLS_PX + 4, w: width - 2 * MARGIN_PX, h: height - TOOLS_PX - LEGEND_PX - 8 };
    const view = { x: 0, y: TOOLS_PX, w: width, h: height - TOOLS_PX - LEGEND_PX };
    const arrangement = this.#arrange(outline, frame, wide);
    const id = selection?.type === "task" && runState.status(selection.id) ? selection.id : undefined;
    const index = (/** @type {string | undefined} */ task) => (outline.taskNumbers.get(task ?? "") ?? 0) - 1;
    this.#aim(arrangement, frame, index, id);
    const nodes = arrangement.nodes
      .map((node) => ({ ...node, box: this.#viewport.place(node.box) }))
      .filter(({ members, box }) => members[0] < runState.taskCount && overlap(box, view));
    const blockers = id === undefined ? undefined : blockersOf(runState, id);
    const touched = mode === "paused" && outline.kindAt(runState.offset).startsWith("task_");
    /** @type {Sheet} */
    const sheet = {
      pen,
      runState,
      targets: [],
      cells: Math.min(MOST_CELLS, Math.floor(CELLS_IN_ALL / nodes.filter(({ group }) => group).length)),
      marked: [index(id), touched ? outline.subject[runState.offset] - 1 : -1],
      lit: blockers?.ancestors.size ? new Set([id, ...blockers.ancestors].map(index)) : undefined,
      causes: new Set(blockers?.stuck ? blockers.causes.map(index) : []),
    };
    pen.clipped(view, () => {
      this.#drawLinks(sheet, arrangement, view, wide);
      for (const node of nodes) {
        if (node.group) drawBlock(sheet, node);
        else pen.faded(sheet.lit?.has(node.members[0]) === false ? DIMMED : 1, () => drawTask(sheet, node));
      }
    });
    const { steps } = this.#layers;
    const note = `Each ${wide ? "column" : "row"} has ${steps} steps${wide ? ", which need one another. Zoom in to part them" : ""}.`;
    if (steps > 1) pen.text(note, MARGIN_PX, TOOLS_PX / 2 + 2, { size: 11, colour: "muted", max: width - 150 });
    drawLegend(sheet, width, height - LEGEND_PX / 2);
    this.#last = sheet;
    return sheet.targets;
  }

  /**
   * @param {import("../model/outline.js").Outline} outline
   * @param {Box} frame
   * @param {boolean} wide
   */
  #arrange(outline, { w, h }, wide) {
    const { zoom } = this.#viewport;
    const key = [outline.revision, outline.tasks.length, w, h, zoom].join();
    if (this.#revision !== outline.revision) [this.#layers, this.#revision] = [new Layers(), outline.revision];
    if (this.#plan?.key !== key)
      this.#plan = { key, arrangement: new Arrangement(this.#layers, outline, { w: w * zoom, h: h * zoom }, wide) };
    return this.#plan.arrangement;
  }

  /**
   * Brings a task that has just been selected into view. A zoom lays the tasks out anew, so it keeps one of them in
   * its place: the one that was nearest to the pointer, or for the buttons the selected one.
   * @param {Arrangement} arrangement
   * @param {Box} frame
   * @param {(task: string | undefined) => number} index
   * @param {string | undefined} selected
   */
  #aim(arrangement, frame, index, selected) {
    const [viewport, { pivot }] = [this.#viewport, this.#viewport];
    const spot = (/** @type {string} */ id) => spotOf(arrangement.nodeOf(index(id)), index(id), this.#last.cells);
    if (typeof pivot === "object") {
      if (!this.#held || apart(this.#held.point, pivot) > HELD_WITHIN_PX)
        this.#held = nearest(this.#last.targets, pivot);
      if (this.#held) viewport.centre(spot(this.#held.id), pivot);
    } else if (selected !== undefined) {
      const lost = selected !== this.#selected && !overlap(viewport.place(spot(selected)), frame);
      if (lost || pivot) viewport.centre(spot(selected));
    }
    if (pivot === "selection" || viewport.dragged) this.#held = undefined;
    [this.#selected, viewport.pivot] = [selected, undefined];
    viewport.confine(arrangement.bounds, frame);
  }

  /**
   * Those within a block are not drawn, and its heading says which steps it holds.
   * @param {Sheet} sheet
   * @param {Arrangement} arrangement
   * @param {Box} view
   * @param {boolean} wide
   */
  #drawLinks({ pen, runState, marked, lit }, arrangement, view, wide) {
    const { tasks, taskNumbers } = runState.outline;
    const litLinks = new Set();
    for (const task of lit ?? []) {
      for (const need of unfinishedNeeds(runState, tasks[task].id))
        litLinks.add(linkKey(arrangement.nodeOf((taskNumbers.get(need) ?? 0) - 1), arrangement.nodeOf(task)));
    }
    for (const { from, to, edges } of arrangement.links) {
      const [start, end] = [from, to].map((node) => ({ ...node, box: this.#viewport.place(node.box) }));
      if (from === to || !overlap(spanning(start.box, end.box), view)) continue;
      let count = 0;
      for (const { dependents } of edges)
        count += rank(dependents.length, (at) => dependents[at], runState.taskCount - 1);
      if (!count) continue;
      const curve = route(start, end, wide);
      const near = [from, to].some(({ members }) => members.length === 1 && marked.includes(members[0]));
      const bright = lit ? litLinks.has(linkKey(from, to)) : near;
      pen.faded(lit && !bright ? DIMMED : 1, () => {
        trace(pen, curve).stroke(bright ? "text" : "muted", 1.25 + Math.log10(count), 0.7);
        pen.arrowhead(curve[2], curve[3]).fill(bright ? "text" : "muted");
      });
      if (count > 1 && wide && arrangement.links.length < COUNTED_LINKS && end.box.x - start.box.x - start.box.w > 34)
        pen.chip(count < 1e4 ? figure(count) : `${Math.round(count / 1e3)}k`, along(curve, 0.45), "muted");
    }
  }
}

/**
 * @param {import("./stage.js").Target[]} targets
 * @param {Point} point
 */
function nearest(targets, point) {
  const [found] = targets.toSorted((one, other) => apart(middle(one.box), point) - apart(middle(other.box), point));
  return found && { id: found.selection?.id ?? "", point };
}

/**
 * @param {Box} one
 * @param {Box} other
 */
function spanning(one, other) {
  const [x, y] = [Math.min(one.x, other.x), Math.min(one.y, other.y)];
  return { x, y, w: Math.max(one.x + one.w, other.x + other.w) - x, h: Math.max(one.y + one.h, other.y + other.h) - y };
}

/**
 * A curve that no node between its ends can hide.
 * @param {Node} from
 * @param {Node} to
 * @param {boolean} wide
 */
function route(from, to, wide) {
  /** @type {(along: number, across: number) => Point} */
  const heading = (along, across) => (wide ? { x: along, y: across } : { x: across, y: along });
  const side = (/** @type {Box} */ box, /** @type {Point} */ out) => ({
    x: middle(box).x + (out.x * box.w) / 2,
    y: middle(box).y + (out.y * box.h) / 2,
  });
  const ranks = to.rank - from.rank;
  let [out, into] = [heading(1, 0), heading(-1, 0)];
  if (from.layer === to.layer && Math.abs(ranks) === 1) [out, into] = [heading(0, ranks), heading(0, -ranks)];
  else if (from.layer === to.layer) into = out;
  const curve = link(side(from.box, out), out, side(to.box, into), into);
  const [across, breadth] = wide ? /** @type {const} */ (["y", "h"]) : /** @type {const} */ (["x", "w"]);
  const [drift, size] = [curve[0][across] - curve[3][across], Math.max(from.box[breadth], to.box[breadth])];
  if (to.layer - from.layer > 1 && Math.abs(drift) < size) {
    const aside = curve[3][across] + drift / 2 + (drift > 1 ? 1 : -1) * (0.7 * size + 30);
    [curve[1][across], curve[2][across]] = [aside, aside];
  }
  return curve;
}

/**
 * @param {Sheet} sheet
 * @param {number} width
 * @param {number} y
 */
function drawLegend({ pen, runState }, width, y) {
  const type = /** @type {const} */ ({ size: 11, colour: "muted" });
  const shown = STATUSES.filter((status) => status !== "cancelled" || runState.counts.cancelled);
  const widths = shown.map((status) => pen.measure(status, type) + (width < 620 ? 22 : 34));
  let x = (width - widths.reduce((sum, each) => sum + each)) / 2 + 8;
  for (const [at, status] of shown.entries()) {
    pen.sign(TASK_SIGNS[status], { x, y }, 4.5);
    pen.text(status, x + 9, y, type);
    x += widths[at];
  }
}
