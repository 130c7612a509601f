// The middle of the stage: the queue as a dial, and the board.

import { drawCaption, drawPlate } from "./cards.js";
import { BOARD, QUEUE } from "./layout.js";
import { clamp, figure, TASK_SIGNS, TURN } from "./pen.js";

/** @typedef {import("./stage.js").Scene} Scene */
/** @typedef {import("../model/run_state.js").Status} Status */

/** @type {[Status, number, number][]} Clockwise round the dial, each with the length and strength of its ticks. */
const DIAL = [
  ["done", 0.8, 0.95],
  ["cancelled", 0.3, 0.6],
  ["dead", 1.25, 1],
  ["claimed", 1.25, 1],
  ["ready", 0.8, 0.4],
  ["blocked", 0.55, 0.9],
];

/** @type {Status[]} The large figure is that of the first of these which any task has. */
const LEADS = ["ready", "claimed", "blocked", "done", "dead", "cancelled"];
/** @type {Status[]} */
const LISTED = ["blocked", "dead", "claimed", "done", "cancelled"];

/** The light behind the queue, which is on while there is work. @param {Scene} scene */
export function drawGlow({ pen, layout: { centre, radius }, runState }) {
  for (const [scale, alpha] of [
    [1.14, 0.04],
    [1.32, 0.025],
  ]) {
    pen.circle(centre, radius * scale).fill(runState.counts.claimed ? "work" : "muted", alpha);
  }
}

/** @param {Scene} scene */
export function drawQueue(scene) {
  const { pen, runState, layout } = scene;
  const { centre, radius } = layout;
  const { counts } = runState;
  const last = scene.acts.at(-1);
  const notice = last?.held && last.agent === QUEUE ? last : undefined;
  pen.circle(centre, radius).fill("raised");
  pen.stroke(notice ? "text" : "line", 1);
  drawDial(scene);

  const lead = LEADS.find((status) => counts[status]) ?? "ready";
  const number = figure(counts[lead]);
  const roomy = radius >= 88;
  const size = Math.round(Math.min(radius * (roomy ? 0.36 : 0.46), (radius * 1.75) / number.length));
  const others = LISTED.filter((status) => status !== lead && counts[status]);
  const y = centre.y - (roomy || others.length ? radius * 0.2 : 0);
  const small = /** @type {const} */ ({
    size: roomy ? 12 : 10.5,
    colour: "muted",
    align: "center",
    max: radius * 1.15,
  });
  if (roomy || (radius >= 52 && !others.length))
    pen.text(notice?.note ?? "queue", centre.x, y - size / 2 - 10, { ...small, colour: notice ? "text" : "muted" });
  pen.text(number, centre.x, y + 1, { size, weight: 600, align: "center" });
  pen.text(lead, centre.x, y + size / 2 + 8, small);
  drawOthers(scene, others, y + size / 2 + (roomy ? 29 : 23), radius >= 104 ? 3 : radius >= 70 ? 2 : 1);
}

/**
 * A row for each status. Those that are left at the last row share it, each with only its sign and its count.
 * @param {Scene} scene
 * @param {Status[]} statuses
 * @param {number} top
 * @param {number} most Rows.
 */
function drawOthers({ pen, runState: { counts }, layout: { centre, radius } }, statuses, top, most) {
  const rows = [...statuses.slice(0, most - 1).map((status) => [status]), statuses.slice(most - 1)];
  const type = /** @type {const} */ ({ size: radius >= 88 ? 11.5 : 10, colour: "muted" });
  const widthOf = (/** @type {Status[]} */ row) =>
    row.reduce((sum, status) => sum + pen.measure(figure(counts[status]), type) + 18, 0);
  for (const [at, row] of rows.entries()) {
    // The header has whatever is left out here.
    while (row.length > 1 && widthOf(row) > radius * 1.1) row.pop();
    const texts = row.map((status) => figure(counts[status]) + (row.length > 1 ? "" : ` ${status}`));
    const widths = texts.map((text) => pen.measure(text, type) + 18);
    const y = top + at * (type.size + 4);
    let x = centre.x + 3 - widths.reduce((sum, each) => sum + each, 0) / 2;
    for (const [each, status] of row.entries()) {
      pen.sign(TASK_SIGNS[status], { x: x + 4, y }, 4);
      pen.text(texts[each], x + 12, y, type);
      x += widths[each];
    }
  }
}

/** A ring of ticks, shared out by status. A status with any task at all gets a tick. @param {Scene} scene */
function drawDial({ pen, runState, layout: { centre, radius } }) {
  const { context } = pen;
  const total = Math.round(radius * 0.95);
  const length = clamp(radius * 0.1, 5, 12);
  const shares = DIAL.map(
    ([status]) =>
      runState.counts[status] && Math.max(1, Math.round((runState.counts[status] / runState.taskCount) * total)),
  );
  const largest = runState.taskCount ? shares.indexOf(Math.max(...shares)) : DIAL.length - 1;
  shares[largest] += total - shares.reduce((sum, share) => sum + share);
  let tick = 0;
  for (const [at, [status, scale, alpha]] of DIAL.entries()) {
    const outer = radius - length * 0.7;
    const inner = outer - length * scale;
    context.beginPath();
    for (const end = tick + shares[at]; tick < end; tick++) {
      const [dx, dy] = [Math.sin((tick / total) * TURN), -Math.cos((tick / total) * TURN)];
      context.moveTo(centre.x + dx * outer, centre.y + dy * outer);
      context.lineTo(centre.x + dx * inner, centre.y + dy * inner);
    }
    pen.stroke(TASK_SIGNS[status].colour, 2.4, alpha);
  }
}

/** @param {Scene} scene */
export function drawBoard(scene) {
  const { pen, runState, layout, selection } = scene;
  const { box } = layout.board;
  const last = scene.acts.at(-1);
  const notice = last?.held && !last.stopped && last.routes[0]?.[1] === BOARD ? last : undefined;
  let newest;
  for (const entry of runState.board.values()) if (entry.version > (newest?.version ?? 0)) newest = entry;
  drawPlate(scene, box, { notice, selected: selection?.type === "entry", gone: !runState.boardSize });
  const count = `${figure(runState.boardSize)} ${runState.boardSize === 1 ? "entry" : "entries"}`;
  drawCaption(pen, box, "board", newest && box.w > 120 ? newest.key : runState.boardSize ? count : "empty", "muted");
  if (newest)
    scene.targets.push({
      box,
      selection: { type: "entry", id: newest.key },
      tip: `${count}. The newest is ${newest.key}`,
    });
}
