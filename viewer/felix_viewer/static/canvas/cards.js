// The agents: a card for each, or for each team when there are many.

import { stateOf } from "../model/run_state.js";
import { strength } from "./flows.js";
import { middle } from "./geometry.js";
import { clamp, figure, TASK_SIGNS } from "./pen.js";

/** @typedef {import("./stage.js").Scene} Scene */
/** @typedef {import("./layout.js").Place} Place */
/** @typedef {import("./acts.js").Act} Act */
/** @typedef {import("./pen.js").Sign} Sign */
/** @typedef {import("./pen.js").Box} Box */
/** @typedef {import("../model/run_state.js").Agent} Agent */

const CORNER_PX = 12;

/** @type {Record<ReturnType<typeof stateOf>, Sign & {line: string}>} */
const STATES = {
  person: { shape: "ring", colour: "message", line: "Acts by name" },
  new: { shape: "dashed", colour: "muted", line: "Yet to join" },
  idle: { shape: "ring", colour: "muted", line: "No task" },
  busy: { shape: "active", colour: "work", line: "" },
  waiting: { shape: "diamond", colour: "message", line: "Waits for a person" },
  left: { shape: "dash", colour: "muted", line: "Has left" },
  lost: { shape: "triangle", colour: "trouble", line: "Its heartbeat stopped" },
};
/** @type {Sign} */
const LEASE = { shape: "lock", colour: "text" };

/** @param {Scene} scene */
export function drawAgents(scene) {
  /** @type {Map<string, Act>} */
  const notices = new Map(scene.acts.filter((act) => act.notable || act.held).map((act) => [act.agent, act]));
  const leases = new Map([...scene.runState.leases.values()].map((lease) => [lease.agent, lease.keys.join(", ")]));
  for (const place of [...scene.layout.cards, ...scene.layout.leads]) {
    const [name] = place.names;
    const agent = scene.runState.agents.get(name);
    if (!agent) scene.pen.box(place.box, CORNER_PX).stroke("line", 1, 0.8, [3, 5]);
    else if (place.cells) drawTeam(scene, place, notices, leases);
    else if (scene.layout.leads.includes(place)) drawLead(scene, place.box, agent, notices.get(name));
    else drawCard(scene, place.box, agent, notices.get(name), leases.get(name));
  }
}

/**
 * The ground of a card, edged in the colour of what has just happened to it.
 * @param {Scene} scene
 * @param {Box} box
 * @param {{selected?: boolean, notice?: Act, edge?: import("./pen.js").Colour, gone?: boolean}} look
 */
export function drawPlate({ pen }, box, { selected, notice, edge, gone }) {
  if (selected) pen.box(box, CORNER_PX, 4).stroke("text", 1.5, 0.85);
  if (notice) pen.box(box, CORNER_PX, 4).fill(notice.sign.colour, 0.14 * strength(notice));
  pen.box(box, CORNER_PX).fill(gone ? "surface" : "raised");
  pen.stroke(edge ?? "line", 1, edge ? 0.6 : 1, gone ? [4, 4] : undefined);
  if (notice) pen.stroke(notice.sign.colour, 1.5, strength(notice));
}

/**
 * @param {Scene} scene
 * @param {Box} box
 * @param {Agent} agent
 * @param {Act | undefined} latest
 * @param {string | undefined} lease
 */
function drawCard(scene, box, agent, latest, lease) {
  const { pen, roster, selection } = scene;
  const state = stateOf(agent, scene.waiters);
  // Nothing follows while it waits, so what happened last would stay for as long.
  const notice = state === "waiting" && !latest?.held ? undefined : latest;
  const look = STATES[state];
  const selected = isSelected(scene, agent) || (selection?.type === "task" && agent.claims.has(selection.id));
  const edge = look.colour === "muted" ? undefined : look.colour;
  drawPlate(scene, box, { selected, notice, edge, gone: agent.presence !== "present" });
  scene.targets.push({ box, selection: { type: "agent", id: agent.name }, tip: describe(scene, agent) });

  const roomy = box.w >= 200;
  const [pad, size] = roomy ? [15, 13] : [10, 11.5];
  const lines = box.h >= 64 ? 3 : 2;
  const pitch = Math.min(23, (box.h - 12) / lines);
  const [left, right, top] = [box.x + pad, box.x + box.w - pad, middle(box).y - (pitch * (lines - 1)) / 2];
  pen.sign(look, { x: left + 6, y: top }, 6);
  let end =
    right -
    pen.text(agent.revoked ? "revoked" : state, right, top, { size: size - 1, colour: look.colour, align: "right" });
  if (lease) {
    pen.sign(LEASE, { x: end - 11, y: top }, 5);
    end -= 16;
  }
  pen.text(agent.name, left + 20, top, { size: size + 2, weight: 600, max: end - left - 28 });

  const task = taskLine(scene, agent);
  if (lines === 3 || !notice)
    pen.text(task || look.line, left, top + pitch, { size, colour: task ? "text" : "muted", max: right - left });
  const y = top + pitch * (lines - 1);
  const small = size - 1;
  const remark = (/** @type {Sign} */ sign, /** @type {string} */ text, x = left) => {
    pen.sign(sign, { x: x + 4.5, y }, 4.5);
    return (
      x +
      27 +
      pen.text(text, x + 15, y, {
        size: small,
        colour: sign.colour === "done" ? "muted" : sign.colour,
        max: right - x - 15,
      })
    );
  };
  if (notice) remark(notice.sign, notice.note);
  else if (lines === 3 && task && state === "waiting") remark(look, look.line);
  else if (lines === 3 && lease) remark(LEASE, lease);
  else if (lines === 3 && roster.hasTallies) {
    const refused = roster.tally("refused", agent.name);
    const done = roster.tally("done", agent.name);
    const x = remark(done ? TASK_SIGNS.done : { shape: "tick", colour: "muted" }, `${figure(done)} done`);
    if (refused) remark({ shape: "cross", colour: "refusal" }, `${figure(refused)} refused`, x);
  }
}

/**
 * @param {Scene} scene
 * @param {Box} box
 * @param {Agent} agent
 * @param {Act | undefined} notice
 */
function drawLead(scene, box, agent, notice) {
  const { pen, runState } = scene;
  const state = stateOf(agent, scene.waiters);
  drawPlate(scene, box, { selected: isSelected(scene, agent), notice, gone: state === "left" || state === "lost" });
  scene.targets.push({ box, selection: { type: "agent", id: agent.name }, tip: describe(scene, agent) });
  const open = runState.counts.blocked + runState.counts.ready + runState.counts.claimed;
  const gone = state === "left" || state === "lost";
  const resting = gone ? state : `${figure(open)} open`;
  drawCaption(
    pen,
    box,
    agent.name,
    notice?.note ?? (state === "waiting" ? STATES.waiting.line : taskLine(scene, agent) || resting),
    notice?.sign.colour ?? STATES[state].colour,
  );
}

/**
 * A name over a line of small print, in the middle of a plate.
 * @param {import("./pen.js").Pen} pen
 * @param {Box} box
 * @param {string} name
 * @param {string} line
 * @param {import("./pen.js").Colour} colour
 */
export function drawCaption(pen, box, name, line, colour) {
  const { x, y } = middle(box);
  pen.text(name, x, y - 8, { size: box.w > 120 ? 14 : 12.5, weight: 600, align: "center", max: box.w - 12 });
  pen.text(line, x, y + 10, { size: 11, colour, align: "center", max: box.w - 14 });
}

/**
 * @param {Scene} scene
 * @param {Place} place
 * @param {Map<string, Act>} notices
 * @param {Map<string, string>} leases
 */
function drawTeam(scene, { box, names, cells = [] }, notices, leases) {
  const { pen, runState, selection } = scene;
  const last = scene.acts.at(-1);
  const held = last?.held && names.includes(last.agent) ? last : undefined;
  drawPlate(scene, box, { notice: held });
  const holder = selection?.type === "task" ? runState.holders.get(selection.id) : undefined;
  let [busy, lost] = [0, 0];
  for (const [at, name] of names.entries()) {
    const [agent, cell, notice] = [runState.agents.get(name), cells[at], notices.get(name)];
    if (!agent) continue;
    const state = stateOf(agent, scene.waiters);
    busy += Number(state === "busy");
    lost += Number(state === "lost");
    const spot = { x: cell.x + cell.h / 2, y: cell.y + cell.h / 2 };
    const radius = clamp(cell.h * 0.32, 1, 7.5);
    pen.sign(
      notice?.notable ? notice.sign : leases.has(name) && state !== "lost" ? LEASE : STATES[state],
      spot,
      radius,
    );
    if (notice?.held || name === holder || isSelected(scene, agent)) pen.circle(spot, radius + 3.5).stroke("text", 1.5);
    const line = cell.w > cell.h ? `${name}  ${cell.w > 150 ? taskLine(scene, agent) : ""}` : "";
    if (line)
      pen.text(line, cell.x + cell.h + 2, spot.y, {
        size: 11,
        colour: state === "busy" ? "text" : "muted",
        max: cell.w - cell.h - 4,
      });
    scene.targets.push({ box: cell, selection: { type: "agent", id: name }, tip: describe(scene, agent) });
  }
  const y = box.y + 15;
  if (held) {
    pen.text(`${held.agent}: ${held.note}`, box.x + 12, y, { size: 11, colour: held.sign.colour, max: box.w - 24 });
    return;
  }
  let right = box.x + box.w - 12;
  right -=
    8 +
    pen.text(`${busy}/${names.length} busy`, right, y, { size: 11, colour: busy ? "work" : "muted", align: "right" });
  if (lost && box.w >= 200)
    right -= 8 + pen.text(`${lost} lost`, right, y, { size: 11, colour: "trouble", align: "right" });
  pen.text(names.length > 1 ? `${names[0]} to ${names.at(-1)}` : names[0], box.x + 12, y, {
    size: 11,
    colour: "muted",
    max: right - box.x - 12,
  });
}

/**
 * @param {Scene} scene
 * @param {Agent} agent
 */
function taskLine({ runState }, { claims }) {
  const [first] = claims.keys();
  if (first === undefined) return "";
  const title = runState.outline.task(first).title;
  return claims.size > 1 ? `${figure(claims.size)} tasks: ${title}` : title;
}

/**
 * @param {Scene} scene
 * @param {Agent} agent
 */
function describe(scene, agent) {
  return `${agent.name}: ${taskLine(scene, agent) || stateOf(agent, scene.waiters)}`;
}

/**
 * @param {Scene} scene
 * @param {Agent} agent
 */
function isSelected({ selection }, { name }) {
  return selection?.type === "agent" && selection.id === name;
}
