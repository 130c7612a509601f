// The nodes of the graph: a task by name, or many as a block of cells.

import { STATUSES } from "../model/run_state.js";
import { HEADING_PX } from "./arrangement.js";
import { grid, middle, rank } from "./geometry.js";
import { clamp, figure, TASK_SIGNS } from "./pen.js";

/** @typedef {import("./pen.js").Pen} Pen */
/** @typedef {import("./arrangement.js").Node} Node */
/** @typedef {import("./graph.js").Sheet} Sheet */

/** The strength of what has no part in holding up the selected task. */
export const DIMMED = 0.3;
/** A cell that stands for several tasks shows the first of these that any of them has. */
const URGENCY = ["dead", "claimed", "ready", "blocked", "done", "cancelled"];
const URGENCY_BY_CODE = STATUSES.map((status) => URGENCY.indexOf(status));

/**
 * @param {Sheet} sheet
 * @param {Node} node
 */
export function drawTask({ pen, runState, marked, targets, lit, causes }, { box, members: [task] }) {
  const { id, title } = runState.outline.tasks[task];
  const status = STATUSES[runState.statuses[task]];
  const sign = TASK_SIGNS[status];
  const live = status === "claimed" || status === "dead";
  if (marked.includes(task)) pen.box(box, 10, 3).stroke("text", 1.5, 0.85);
  if (causes.has(task)) pen.box(box, 10, 3).stroke("trouble", 2);
  pen.box(box, 10).fill("raised");
  pen.stroke(live ? sign.colour : lit?.has(task) ? "text" : "line", 1, live ? 0.7 : 1);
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
export function drawBlock(sheet, { box, members, group }) {
  const { pen, runState, marked, targets, cells, lit, causes } = sheet;
  const { statuses, taskCount, outline } = runState;
  const { each, size, cell } = cellsOf(box, members.length, cells);
  const posted = rank(members.length, (at) => members[at], taskCount - 1);
  const doneCode = STATUSES.indexOf("done");
  pen.box(box, 12).fill("raised");
  pen.stroke("line");
  const weight = (/** @type {number} */ task) =>
    URGENCY_BY_CODE[statuses[task]] + (lit && !lit.has(task) ? URGENCY.length : 0);
  let done = 0;
  for (let first = 0; first < posted; first += each) {
    let shown = members[first];
    for (let at = first, end = Math.min(first + each, posted); at < end; at++) {
      if (statuses[members[at]] === doneCode) done++;
      if (causes.has(members[at]) || (!causes.has(shown) && weight(members[at]) < weight(shown))) shown = members[at];
    }
    const [spot, status, { id, title }] = [cell(first / each), STATUSES[statuses[shown]], outline.tasks[shown]];
    if (lit?.has(shown)) pen.box(spot, 2, -0.5).fill("trouble", 0.22);
    const strength = lit && !lit.has(shown) ? DIMMED : status === "ready" ? 0.55 : 1;
    pen.faded(strength, () => pen.sign(TASK_SIGNS[status], middle(spot), size * 0.31));
    if (causes.has(shown)) pen.circle(middle(spot), size * 0.5 + 3).stroke("trouble", 2);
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
  const [first, last] = (group?.depths ?? [0, 0]).map((depth) => figure(depth + 1));
  const steps = first === last ? "" : `${box.w < 110 && last.length > 2 ? "" : "steps "}${first}–${last}`;
  const name = [(!steps || group?.queue !== "default") && group?.queue, steps].filter(Boolean).join(", ");
  const scale = each > 1 && box.w > 340 ? `, ${figure(each)} a cell` : "";
  const count = box.w > (steps ? 260 : 190) ? `${figure(done)} of ${figure(posted)} done${scale}` : figure(posted);
  const small = /** @type {const} */ ({ size: 11, colour: "muted", align: "right" });
  const used = steps && box.w < 140 ? 0 : 8 + pen.text(count, box.x + box.w - 12, y, small);
  pen.text(name, box.x + 10, y, { weight: 600, size: steps ? 10.5 : 12, max: box.w - used - 14 });
}

/**
 * Where a task is drawn.
 * @param {Node} node
 * @param {number} task
 * @param {number} cells How many a block may have.
 */
export function spotOf({ box, members, group }, task, cells) {
  if (!group) return box;
  const { each, cell } = cellsOf(box, members.length, cells);
  return cell(Math.floor(indexIn(members, task) / each));
}

/**
 * A block's grid, and how many tasks share `each` cell.
 * @param {import("./pen.js").Box} box
 * @param {number} tasks
 * @param {number} most
 */
function cellsOf({ x, y, w, h }, tasks, most) {
  const inner = { x: x + 10, y: y + HEADING_PX, w: Math.max(8, w - 20), h: Math.max(8, h - HEADING_PX - 10) };
  const each = Math.ceil(tasks / clamp(Math.floor((inner.w * inner.h) / 56), 1, most));
  return { each, ...grid(inner, Math.ceil(tasks / each), 24) };
}

/**
 * @param {number[]} members
 * @param {number} task
 */
function indexIn(members, task) {
  const at = rank(members.length, (each) => members[each], task) - 1;
  return members[at] === task ? at : -1;
}
