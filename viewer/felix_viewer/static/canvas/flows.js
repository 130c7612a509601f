// The lines between the queue and the cards, and what travels along them.

import { FLIGHT_MS, LINGER_MS, SIGNS } from "./acts.js";
import { along, apart, around, overlap, trace } from "./geometry.js";
import { BOARD, QUEUE } from "./layout.js";
import { figure } from "./pen.js";

/** @typedef {import("./stage.js").Scene} Scene */
/** @typedef {import("./acts.js").Act} Act */
/** @typedef {import("./geometry.js").Curve} Curve */
/** @typedef {{act: Act, curve: Curve, spoke: boolean}} Trip */

/** Records of a kind that take the same route within this long of each other travel as one. */
const MERGE_MS = 170;
/** In a crowd they all do, as one token that goes round in this long. */
const CIRCUIT_MS = 1100;
/** About how far short of its goal a refused attempt stops. */
const STOP_PX = 14;
const LABELS_SHOWN = 4;

/** One line for each place, as wide as the work that it holds. @param {Scene} scene */
export function drawSpokes(scene) {
  const { pen, layout, runState } = scene;
  for (const { curve, claims, present } of spokes(scene)) {
    trace(pen, curve);
    if (!claims) pen.stroke("muted", 1, present ? 0.4 : 0.3, present ? undefined : [1, 5]);
    else {
      pen.stroke("work", 5 + 2 * Math.log2(claims), 0.1);
      pen.stroke("work", 1.5 + Math.log2(claims) / 3, 0.6);
    }
  }
  const curve = layout.route(BOARD, QUEUE);
  if (curve) trace(pen, curve).stroke("muted", 1, 0.35, runState.boardSize ? undefined : [1, 5]);
}

/**
 * Writes the count on each line that stands for more than one claim, and returns the room that those take.
 * @param {Scene} scene
 */
export function drawCounts(scene) {
  return [...spokes(scene)]
    .filter(({ curve, claims }) => claims > 1 && span(curve) > 56)
    .map(({ curve, claims }) => scene.pen.chip(figure(claims), along(curve, 0.45), "work"));
}

/** @param {Scene} scene */
function* spokes({ layout, runState }) {
  for (const { names } of [...layout.cards, ...layout.leads]) {
    const agents = names.flatMap((name) => runState.agents.get(name) ?? []);
    const curve = layout.route(names[0], QUEUE);
    if (!curve || !agents.length) continue;
    const claims = agents.reduce((sum, agent) => sum + agent.claims.size, 0);
    yield { curve, claims, present: agents.some((agent) => agent.presence === "present") };
  }
}

/**
 * The acts' routes, with those merged that would be drawn on top of each other. Newest first.
 * @param {Scene} scene
 */
export function tripsOf({ acts, layout, beat }) {
  /** @type {Map<string, Trip>} */
  const trips = new Map();
  const mergeMs = layout.crowded ? Infinity : MERGE_MS;
  const place = (/** @type {string} */ name) => layout.places.get(name)?.names[0] ?? name;
  const latest = new Map(acts.filter((act) => act.notable && act.routes.length).map((act) => [act.agent, act]));
  for (const act of [...acts].reverse()) {
    if (act.notable && latest.get(act.agent) !== act) continue;
    // A route has room for one label, so only the newest of those that linger is kept.
    const batch =
      act.notable || act.held ? "lingering" : `${act.word} ${Math.floor((beat - act.ageMs) / mergeMs + 1e-6)}`;
    for (const [from, to, leg] of legs(act, layout.wide)) {
      const key = `${[place(from), place(to)].sort()} ${batch}`;
      const curve = trips.has(key) ? undefined : layout.route(from, to);
      if (curve) trips.set(key, { act: leg, curve, spoke: from === QUEUE || to === QUEUE });
    }
  }
  return [...trips.values()];
}

/**
 * What goes to many agents, or to another where there is no room to go round, passes through the middle.
 * @param {Act} act
 * @param {boolean} wide
 * @returns {[string, string, Act][]}
 */
function legs(act, wide) {
  const { routes, agent, stopped } = act;
  const direct = routes.length === 1 && (wide || routes[0].includes(QUEUE) || routes[0].includes(BOARD));
  if (direct || !routes.length) return routes.map(([from, to]) => [from, to, act]);
  const delivered = { ...act, sign: SIGNS.message, word: "" };
  /** @type {[string, string, Act][]} */
  const onward = stopped ? [] : routes.map(([, to]) => [QUEUE, to, delivered]);
  return [[agent, QUEUE, act], ...onward];
}

/**
 * @param {Scene} scene
 * @param {Trip[]} trips
 */
export function drawTrips({ pen, still, layout, beat }, trips) {
  for (const { act, curve, spoke } of trips) {
    const { colour } = act.sign;
    const end = act.stopped ? stop(curve) : 1;
    const lit = act.notable || act.held;
    pen.faded(strength(act), () => {
      if (lit) {
        trace(pen, curve, 0, end).stroke(colour, 7, 0.12);
        pen.stroke(colour, 1.75);
        drawEnd(pen, curve, act);
      } else if (!spoke) trace(pen, curve).stroke(colour, 1, 0.35);
      if (act.held || act.ageMs >= FLIGHT_MS || (still && lit)) return;
      const circuit = (beat / CIRCUIT_MS + (curve[0].x + curve[3].y) / 97) % 1;
      const time = still ? 0.5 : layout.crowded && !lit ? circuit : act.ageMs / FLIGHT_MS;
      const t = end * time * time * (3 - 2 * time);
      pen.faded(Math.min(1, 8 * time, 8 * (1 - time)), () => {
        if (!still) trace(pen, curve, Math.max(0, t - 0.14), t).stroke(colour, 3, 0.35);
        pen.circle(along(curve, t), 8).fill(colour, 0.16);
        pen.sign(act.sign, along(curve, t), 4);
      });
    });
  }
}

/**
 * Names the newest of the lit routes, where there is room.
 * @param {Scene} scene
 * @param {Trip[]} trips
 * @param {import("./pen.js").Box[]} counts
 */
export function drawLabels({ pen, layout }, trips, counts) {
  if (layout.crowded) return;
  const taken = [...counts, ...[...layout.cards, ...layout.leads, layout.board].map(({ box }) => box)];
  const lit = trips.filter(({ act }) => act.word && (act.notable || act.held));
  for (const { act, curve } of lit.slice(0, LABELS_SHOWN)) {
    const spot = along(curve, act.stopped ? 0.42 : 0.5);
    const plate = around(spot, pen.measure(act.word, { size: 11, weight: 600 }) + 14, 20);
    if (span(curve) < 80 || taken.some((box) => overlap(box, plate))) continue;
    taken.push(plate);
    pen.faded(strength(act), () => pen.chip(act.word, spot, act.sign.colour));
  }
}

/** An act that lingers fades over its last quarter. @param {Act} act */
export function strength({ notable, held, ageMs }) {
  return notable && !held ? Math.min(1, 4 * (1 - ageMs / LINGER_MS)) : 1;
}

/**
 * An arrowhead, or a bar across the route of what was stopped.
 * @param {import("./pen.js").Pen} pen
 * @param {Curve} curve
 * @param {Act} act
 */
function drawEnd(pen, curve, { stopped, sign }) {
  const end = stopped ? stop(curve) : 1;
  const [{ x, y }, before] = [along(curve, end), along(curve, end - 0.05)];
  const angle = Math.atan2(y - before.y, x - before.x);
  const [dx, dy] = [Math.cos(angle), Math.sin(angle)];
  if (stopped) pen.line(x - 9 * dy, y + 9 * dx, x + 9 * dy, y - 9 * dx).stroke(sign.colour, 3.5);
  else
    pen
      .line(x + dx, y + dy, x - 9 * dx - 5 * dy, y - 9 * dy + 5 * dx, x - 9 * dx + 5 * dy, y - 9 * dy - 5 * dx)
      .fill(sign.colour);
}

/** @param {Curve} curve */
function span([from, , , to]) {
  return apart(from, to);
}

/** How far along its route a refused attempt gets. @param {Curve} curve */
function stop(curve) {
  return Math.max(0.5, 1 - STOP_PX / span(curve));
}
