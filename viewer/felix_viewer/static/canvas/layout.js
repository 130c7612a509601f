// Where everything stands on the stage, and the routes between.

import { along, apart, around, grid, link, middle } from "./geometry.js";
import { clamp } from "./pen.js";
import { teams } from "./roster.js";

/** @typedef {import("./pen.js").Point} Point */
/** @typedef {import("./pen.js").Box} Box */
/** @typedef {import("./geometry.js").Curve} Curve */
/**
 * A card for one worker or a team of them, or a plate for a lead or the board.
 * @typedef {object} Place
 * @property {Box} box
 * @property {string[]} names
 * @property {Point} facing The unit vector of the side that faces the queue.
 * @property {Box[]} [cells] A team's, at least one for each name.
 */

/** Ends of a route that are not agents. No agent's name has a space. */
export const QUEUE = "the queue";
export const BOARD = "the board";

const WIDE_PX = 620;
const GAP_PX = 12;
const TEAM_HEADING_PX = 26;

export class Layout {
  /** @type {Place[]} */
  cards = [];
  /** @type {Place[]} */
  leads = [];
  /** @type {Map<string, Place>} */
  places = new Map();

  /**
   * @param {number} width
   * @param {number} height
   * @param {{leads: string[], workers: string[]}} roster
   */
  constructor(width, height, { leads, workers }) {
    this.wide = width >= WIDE_PX;
    this.centre = { x: Math.round(width / 2), y: Math.round(height / 2) };
    this.radius = this.wide
      ? clamp(Math.min(height / 2 - 92, width * 0.125), 40, 132)
      : clamp(Math.min(height * 0.19, width * 0.165), 36, 84);
    const [first, second] = this.wide ? this.#flank(width, height, workers) : this.#stack(width, height, workers);
    this.leads = leads.map((name, at) => ({
      box: this.#share(first, at, leads.length),
      names: [name],
      facing: this.#facing(1),
    }));
    /** @type {Place} */
    this.board = { box: second, names: [BOARD], facing: this.#facing(-1) };
    for (const place of [...this.cards, ...this.leads, this.board])
      for (const name of place.names) this.places.set(name, place);
    /** Whether workers share cards. */
    this.crowded = workers.length > this.cards.length;
    if (!this.crowded) return;
    const longestName = Math.max(...workers.map((name) => name.length));
    for (const card of this.cards) card.cells = cells(card.box, this.cards[0].names.length, longestName);
  }

  /**
   * @param {string} from An agent, `QUEUE` or `BOARD`.
   * @param {string} to
   * @returns {Curve | undefined}
   */
  route(from, to) {
    const [start, end] = [this.places.get(from), this.places.get(to)];
    if (start && to === QUEUE) return this.#spoke(start);
    if (end && from === QUEUE) return /** @type {Curve} */ (this.#spoke(end).reverse());
    if (!start || !end || start === end) return undefined;
    return this.#skirt(link(...this.#port(start, end), ...this.#port(end, start)));
  }

  /**
   * Cards to the left and right, with the leads above the queue and the board below. Returns the boxes of those two.
   * @param {number} width
   * @param {number} height
   * @param {string[]} workers
   */
  #flank(width, height, workers) {
    const { centre, radius } = this;
    const room = height - 2 * 20;
    const fit = (/** @type {number} */ least) => Math.max(1, Math.floor((room + GAP_PX) / (least + GAP_PX)));
    const alone = workers.length <= 2 * fit(50);
    const groups = teams(workers, 2 * (alone ? fit(50) : Math.min(fit(96), 4)));
    // Room is kept for four, so that the first few do not shift as the next ones arrive.
    const rows = Math.max(Math.ceil(groups.length / 2), Math.min(2, fit(50)));
    const h = Math.floor(Math.min(alone ? 88 : 150, (room + GAP_PX) / rows - GAP_PX));
    const w = Math.round(clamp(width * 0.275, 170, 320));
    const pitch = Math.min(rows > 1 ? (room - h) / (rows - 1) : 0, Math.max(h + GAP_PX, (room * 0.92) / rows));
    const reach = Math.min(width / 2 - 20 - w / 2, radius + 240 + w / 2);
    this.cards = groups.map((names, at) => {
      const [side, row] = alone ? [at % 2, at >> 1] : [Math.floor(at / rows), at % rows];
      const spot = { x: centre.x + (side ? reach : -reach), y: centre.y + (row - (rows - 1) / 2) * pitch };
      return { box: around(spot, w, h), names, facing: { x: side ? -1 : 1, y: 0 } };
    });
    const rise = Math.min(height / 2 - 36, radius + 96);
    const across = Math.round(Math.min(216, 2 * reach - w - 72));
    return [-rise, rise].map((dy) => around({ x: centre.x, y: centre.y + dy }, across, 46));
  }

  /**
   * Cards above and below, with the leads to the left of the queue and the board to its right.
   * @param {number} width
   * @param {number} height
   * @param {string[]} workers
   */
  #stack(width, height, workers) {
    const { centre, radius } = this;
    const groups = teams(workers, 4);
    const w = Math.floor((width - 28) / 2);
    const h = Math.floor(clamp(height / 2 - radius - 34, 44, workers.length > 4 ? 130 : 76));
    const rise = Math.min(height / 2 - 10 - h / 2, radius + 70 + h / 2);
    this.cards = groups.map((names, at) => {
      const spot = { x: centre.x + (at % 2 ? 1 : -1) * (w / 2 + 4), y: centre.y + (at < 2 ? -rise : rise) };
      return { box: around(spot, w, h), names, facing: { x: 0, y: at < 2 ? 1 : -1 } };
    });
    const across = Math.floor(Math.min(150, width / 2 - radius - 30));
    return [10 + across / 2, width - 10 - across / 2].map((x) => around({ x, y: centre.y }, across, 44));
  }

  /**
   * @param {Box} box
   * @param {number} at
   * @param {number} count
   */
  #share(box, at, count) {
    const { x, y } = middle(box);
    const shift = at - (count - 1) / 2;
    if (count === 1) return box;
    if (!this.wide) return around({ x, y: y + shift * (box.h + 4) }, box.w, box.h);
    const w = Math.round((box.w + 48) / count);
    return around({ x: x + shift * (w + 8), y }, w, box.h);
  }

  /** @param {number} sign */
  #facing(sign) {
    return this.wide ? { x: 0, y: sign } : { x: sign, y: 0 };
  }

  /** @param {Place} place */
  #spoke(place) {
    const { centre, radius } = this;
    const from = edge(place.box, place.facing);
    const distance = apart(from, centre);
    const out = { x: (from.x - centre.x) / distance, y: (from.y - centre.y) / distance };
    return link(from, place.facing, { x: centre.x + out.x * (radius + 3), y: centre.y + out.y * (radius + 3) }, out);
  }

  /**
   * Where a route to another place leaves this one, and in which direction. A plate uses the side nearest a card.
   * @param {Place} place
   * @param {Place} other
   * @returns {[Point, Point]}
   */
  #port(place, other) {
    const [here, there] = [middle(place.box), middle(other.box)];
    const sideways = this.wide
      ? { x: Math.sign(there.x - here.x) || 1, y: 0 }
      : { x: 0, y: Math.sign(there.y - here.y) || 1 };
    const out = this.cards.includes(place) ? place.facing : sideways;
    return [edge(place.box, out), out];
  }

  /** Bends a curve that would pass behind the queue so that it goes round. @param {Curve} curve */
  #skirt(curve) {
    const [from, , , to] = curve;
    const length = apart(from, to);
    const normal = { x: (to.y - from.y) / length, y: (from.x - to.x) / length };
    const half = along(curve, 0.5);
    const [dx, dy] = [half.x - this.centre.x, half.y - this.centre.y];
    if (Math.hypot(dx, dy) > this.radius + 14) return curve;
    const aside = dx * normal.x + dy * normal.y;
    // Moving both control points moves the middle three quarters as far.
    const push = ((aside < 0 ? -1 : 1) * (this.radius + 18) - aside) / 0.75;
    for (const at of [1, 2]) curve[at] = { x: curve[at].x + normal.x * push, y: curve[at].y + normal.y * push };
    return curve;
  }
}

/**
 * @param {Box} box
 * @param {Point} direction
 */
function edge(box, direction) {
  const { x, y } = middle(box);
  return { x: x + (direction.x * box.w) / 2, y: y + (direction.y * box.h) / 2 };
}

/**
 * Rows with room for a name if they fit, and otherwise small squares.
 * @param {Box} box
 * @param {number} count
 * @param {number} longestName
 */
function cells(box, count, longestName) {
  const inner = { x: box.x + 9, y: box.y + TEAM_HEADING_PX, w: box.w - 18, h: box.h - TEAM_HEADING_PX - 6 };
  const columns = Math.ceil(count / Math.floor(inner.h / 17));
  const [w, h] = [inner.w / columns, Math.min(24, inner.h / Math.ceil(count / columns))];
  const row = (/** @type {number} */ at) => ({
    x: inner.x + (at % columns) * w,
    y: inner.y + Math.floor(at / columns) * h,
    w,
    h,
  });
  const cell = w >= 26 + 7.5 * Math.min(longestName, 9) ? row : grid(inner, count, 30).cell;
  return Array.from({ length: count }, (_, at) => cell(at));
}
