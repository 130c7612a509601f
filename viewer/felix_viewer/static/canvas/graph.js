// The task graph. A few tasks are drawn by name, and many as a block of cells.

import { STATUSES } from "../model/run_state.js";
import { along, around, grid, link, middle, rank, trace } from "./geometry.js";
import { Layers, NAMED_TASKS } from "./layers.js";
import { clamp, figure, TASK_SIGNS } from "./pen.js";

/** @typedef {import("./pen.js").Box} Box */
/** @typedef {import("./pen.js").Pen} Pen */
/** @typedef {import("./layers.js").Group} Group */
/** @typedef {import("./stage.js").Target} Target */
/** @typedef {import("../model/run_state.js").RunState} RunState */
/** @typedef {{box: Box, members: number[], queue?: string}} Node One task, or with `queue` a block of them. */
/** @typedef {{pen: Pen, runState: RunState, marked: number[], targets: Target[], cells: number}} Sheet */

const MARGIN_PX = 16;
const LEGEND_PX = 26;
const GAP_PX = 10;
const HEADING_PX = 30;
const MOST_CELLS = 400;
/** The cells of all blocks together, which bounds the cost of a frame. */
const CELLS_IN_ALL = 600;
/** A cell that stands for several tasks shows the first of these that any of them has. */
const URGENCY = ["dead", "claimed", "ready", "blocked", "done", "cancelled"];
const URGENCY_BY_CODE = STATUSES.map((status) => URGENCY.indexOf(status));

export class Graph {
  #layers = new Layers();
  #revision = 0;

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
    const area = { x: MARGIN_PX, y: MARGIN_PX, w: width - 2 * MARGIN_PX, h: height - 2 * MARGIN_PX - LEGEND_PX };
    if (this.#revision !== outline.revision) [this.#layers, this.#revision] = [new Layers(), outline.revision];
    this.#layers.extend(outline, Math.max(2, Math.floor(wide ? area.w / 140 : area.h / 62)));
    const nodes = arrange(this.#layers.layers.filter(Boolean), area, wide).filter(
      ({ members }) => members[0] < runState.taskCount,
    );
    const selected = selection?.type === "task" ? outline.taskNumbers.get(selection.id) : 0;
    const touched =
      mode === "paused" && outline.kindAt(runState.offset).startsWith("task_") ? outline.subject[runState.offset] : 0;
    const blocks = nodes.filter(({ queue }) => queue !== undefined).length;
    const cells = Math.min(MOST_CELLS, Math.floor(CELLS_IN_ALL / blocks));
    /** @type {Sheet} */
    const sheet = { pen, runState, marked: [(selected ?? 0) - 1, touched - 1], targets: [], cells };
    this.#drawEdges(sheet, nodes, wide);
    for (const node of nodes) (node.queue === undefined ? drawTask : drawBlock)(sheet, node);
    drawLegend(sheet, width, height - LEGEND_PX / 2 - 6);
    return sheet.targets;
  }

  /**
   * @param {Sheet} sheet
   * @param {Node[]} nodes
   * @param {boolean} wide
   */
  #drawEdges({ pen, runState, marked }, nodes, wide) {
    const places = new Map(nodes.flatMap(({ members }, at) => members.slice(0, NAMED_TASKS).map((task) => [task, at])));
    const place = (/** @type {number} */ task) =>
      places.get(task) ?? nodes.findIndex(({ members }) => indexIn(members, task) >= 0);
    /** @type {Map<number, number>} */
    const counts = new Map();
    for (const { from, to, dependents } of this.#layers.edges.values()) {
      const [start, end] = [place(from), place(to)];
      const posted = rank(dependents.length, (at) => dependents[at], runState.taskCount - 1);
      const key = start * nodes.length + end;
      if (posted && start >= 0 && end >= 0) counts.set(key, (counts.get(key) ?? 0) + posted);
    }
    const out = wide ? { x: 1, y: 0 } : { x: 0, y: 1 };
    const side = (/** @type {Box} */ box, /** @type {number} */ sign) => ({
      x: middle(box).x + (sign * out.x * box.w) / 2,
      y: middle(box).y + (sign * out.y * box.h) / 2,
    });
    for (const [key, count] of counts) {
      const ends = [nodes[Math.floor(key / nodes.length)], nodes[key % nodes.length]];
      const [from, to] = [side(ends[0].box, 1), side(ends[1].box, -1)];
      if (wide ? to.x <= from.x : to.y <= from.y) continue;
      const curve = link(from, out, to, { x: -out.x, y: -out.y });
      const lit = ends.some(({ members }) => members.length === 1 && marked.includes(members[0]));
      trace(pen, curve).stroke(lit ? "text" : "muted", 1.25 + Math.log10(count), lit ? 0.8 : 0.45);
      pen.circle(to, 3).fill("muted");
      if (count > 1 && wide && counts.size < 24)
        pen.chip(count < 1e4 ? figure(count) : `${Math.round(count / 1e3)}k`, along(curve, 0.5), "muted");
    }
  }
}

/**
 * Layers run left to right, or on a narrow screen top to bottom.
 * @param {Group[][]} layers
 * @param {Box} area
 * @param {boolean} wide
 * @returns {Node[]}
 */
function arrange(layers, area, wide) {
  const [length, breadth] = wide ? [area.w, area.h] : [area.h, area.w];
  const [taskLength, taskBreadth, between] = wide ? [230, 46, layers.length > 4 ? 44 : 72] : [42, 104, 22];
  const room = Math.max(3, Math.floor((breadth + GAP_PX) / (taskBreadth + GAP_PX)));
  const split = layers.map((groups) => nodesOf(groups, room));
  const weights = split.map((nodes) => (nodes.some(({ queue }) => queue !== undefined) ? (wide ? 1.8 : 3.5) : 1));
  const weight = weights.reduce((sum, each) => sum + each, 0);
  const unit = Math.min(taskLength, (length - between * (layers.length - 1)) / weight);
  const gap = Math.min(2 * between, (length - unit * weight) / Math.max(1, layers.length - 1));
  let start = (length - unit * weight - gap * (layers.length - 1)) / 2;
  return split.flatMap((nodes, layer) => {
    const size = unit * weights[layer];
    const blocks = nodes.filter(({ queue }) => queue !== undefined).length;
    const spare = breadth - GAP_PX * (nodes.length - 1);
    const one =
      blocks || wide
        ? Math.min(taskBreadth * (wide ? 1 : 0.85), spare / nodes.length)
        : Math.min(220, spare / nodes.length);
    const share = (spare - one * (nodes.length - blocks)) / Math.max(blocks, 1);
    const sizes = nodes.map(({ members, queue }) => {
      if (queue === undefined) return one;
      if (!wide) return share;
      const cells = grid(
        { x: 0, y: 0, w: size - 20, h: Math.max(8, share - HEADING_PX - 10) },
        Math.min(members.length, MOST_CELLS),
        24,
      );
      return Math.min(share, cells.rows * cells.size + HEADING_PX + 11);
    });
    let across = (spare - sizes.reduce((sum, each) => sum + each, 0)) / 2;
    const placed = nodes.map((node, at) => {
      const [u, v] = [start + size / 2, across + sizes[at] / 2];
      across += sizes[at] + GAP_PX;
      const box = wide
        ? around({ x: area.x + u, y: area.y + v }, size, sizes[at])
        : around({ x: area.x + v, y: area.y + u }, sizes[at], node.queue === undefined ? unit : size);
      return { ...node, box };
    });
    start += size + gap;
    return placed;
  });
}

/**
 * Names the tasks of as many groups as there is room for, the smallest first.
 * @param {Group[]} groups
 * @param {number} room
 * @returns {Omit<Node, "box">[]}
 */
function nodesOf(groups, room) {
  const named = new Set();
  let spare = room - groups.length;
  for (const group of [...groups].sort((a, b) => a.members.length - b.members.length)) {
    const more = group.members.length - 1;
    if (more >= NAMED_TASKS || more > spare) break;
    named.add(group);
    spare -= more;
  }
  return groups.flatMap((group) => (named.has(group) ? group.members.map((task) => ({ members: [task] })) : [group]));
}

/**
 * @param {Sheet} sheet
 * @param {Node} node
 */
function drawTask({ pen, runState, marked, targets }, { box, members: [task] }) {
  const { id, title } = runState.outline.tasks[task];
  const status = STATUSES[runState.statuses[task]];
  const sign = TASK_SIGNS[status];
  const live = status === "claimed" || status === "dead";
  if (marked.includes(task)) pen.box(box, 10, 3).stroke("text", 1.5, 0.85);
  pen.box(box, 10).fill("raised");
  pen.stroke(live ? sign.colour : "line", 1, live ? 0.7 : 1);
  const { y } = middle(box);
  const [inset, size] = box.w > 130 ? [32, 12.5] : [22, 11];
  const max = box.w - inset - 6;
  const holder = runState.holders.get(id);
  pen.sign(sign, { x: box.x + inset / 2 + 1, y }, inset / 6 + 0.5);
  if (box.h < 34) pen.text(title, box.x + inset, y, { size, max });
  else {
    // Where the title needs both lines, the sign alone gives the status.
    const [first, rest] = box.w > 150 ? [title, ""] : wrap(pen, title, size, max);
    pen.text(first, box.x + inset, y - 7, { size, max });
    pen.text(
      rest || (holder ?? status),
      box.x + inset,
      y + 8,
      rest ? { size, max } : { size: 10.5, colour: live ? sign.colour : "muted", max },
    );
  }
  targets.push({ box, selection: { type: "task", id }, tip: `${title}: ${status}` });
}

/**
 * The words that fit on one line, and the rest.
 * @param {Pen} pen
 * @param {string} title
 * @param {number} size
 * @param {number} max
 */
function wrap(pen, title, size, max) {
  const words = title.split(" ");
  const count = Math.max(
    1,
    rank(words.length, (at) => pen.measure(words.slice(0, at + 1).join(" "), { size }), max),
  );
  return [words.slice(0, count).join(" "), words.slice(count).join(" ")];
}

/**
 * @param {Sheet} sheet
 * @param {Node} node
 */
function drawBlock({ pen, runState, marked, targets, cells }, { box, members, queue = "" }) {
  const { statuses, taskCount, outline } = runState;
  const inner = {
    x: box.x + 10,
    y: box.y + HEADING_PX,
    w: Math.max(8, box.w - 20),
    h: Math.max(8, box.h - HEADING_PX - 10),
  };
  const each = Math.ceil(members.length / clamp(Math.floor((inner.w * inner.h) / 56), 1, cells));
  const { size, cell } = grid(inner, Math.ceil(members.length / each), 24);
  const posted = rank(members.length, (at) => members[at], taskCount - 1);
  const doneCode = STATUSES.indexOf("done");
  pen.box(box, 12).fill("raised");
  pen.stroke("line");
  let done = 0;
  for (let first = 0; first < posted; first += each) {
    let shown = members[first];
    for (let at = first, end = Math.min(first + each, posted); at < end; at++) {
      const code = statuses[members[at]];
      if (code === doneCode) done++;
      if (URGENCY_BY_CODE[code] < URGENCY_BY_CODE[statuses[shown]]) shown = members[at];
    }
    const [spot, status, { id, title }] = [cell(first / each), STATUSES[statuses[shown]], outline.tasks[shown]];
    pen.faded(status === "ready" ? 0.55 : 1, () => pen.sign(TASK_SIGNS[status], middle(spot), size * 0.31));
    targets.push({
      box: spot,
      selection: { type: "task", id },
      tip: `${title}: ${status}${each > 1 ? ` (one of ${figure(each)} here)` : ""}`,
    });
  }
  for (const task of marked) {
    const at = indexIn(members, task);
    if (at >= 0 && at < posted) pen.circle(middle(cell(Math.floor(at / each))), size * 0.5 + 1).stroke("text", 1.5);
  }
  const y = box.y + 16;
  const scale = each > 1 && box.w > 340 ? `, ${figure(each)} a cell` : "";
  const count = box.w > 190 ? `${figure(done)} of ${figure(posted)} done${scale}` : figure(posted);
  const used = pen.text(count, box.x + box.w - 12, y, { size: 11, colour: "muted", align: "right" });
  pen.text(queue, box.x + 12, y, { weight: 600, max: box.w - used - 30 });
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

/**
 * @param {number[]} members
 * @param {number} task
 */
function indexIn(members, task) {
  const at = rank(members.length, (each) => members[each], task) - 1;
  return members[at] === task ? at : -1;
}
