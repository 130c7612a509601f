// The lanes at one scale, as a value for each pixel. New records are added to it, so a frame never reads the whole run.

import { clamp } from "./pen.js";
import { Plane } from "./plane.js";
import { MARKS } from "./tracks.js";

/** @typedef {import("./pen.js").Pen} Pen */
/** @typedef {import("./tracks.js").Tracks} Tracks */
/** @typedef {{x: number, y: number, offset: number, weight: number}} Mark */

const MARK_PX = 9;

export class Lanes {
  /** @type {Map<number, Mark>} At most one for each few pixels of a lane. */
  marks = new Map();
  #taken = { good: 0, bad: 0, calls: 0, writes: 0, marks: 0 };

  #outline;
  #axis;
  #columns;
  #laneOf;
  #planes;

  /**
   * @param {import("../model/outline.js").Outline} outline
   * @param {import("./axis.js").Axis} axis
   * @param {string[][]} teams The agents of each lane.
   * @param {{top: number, pitch: number, ratio: number}} frame
   */
  constructor(outline, axis, teams, { top, pitch, ratio }) {
    this.teams = teams;
    this.top = top;
    this.pitch = pitch;
    this.#outline = outline;
    this.#axis = axis;
    this.#columns = Math.ceil(axis.width * ratio);
    // Whoever has no lane, as the broker has none, shares the first.
    this.#laneOf = new Uint8Array(2 ** 16);
    for (const [lane, names] of teams.entries())
      for (const name of names) this.#laneOf[outline.agents.numbers.get(name) ?? 0] = lane;
    const sizes = teams.map((names) => names.length);
    const ones = teams.map(() => 1);
    this.#planes = {
      good: new Plane(this.#columns, sizes),
      bad: new Plane(this.#columns, sizes),
      calls: new Plane(this.#columns, ones),
      writes: new Plane(this.#columns, ones),
    };
  }

  /** The middle of a lane. @param {number} lane */
  y(lane) {
    return this.top + (lane + 0.5) * this.pitch;
  }

  /**
   * @param {Pen} pen
   * @param {Tracks} tracks
   */
  draw(pen, tracks) {
    this.#take(tracks);
    const { good, bad, calls, writes } = this.#planes;
    const bar = clamp(Math.round(this.pitch * 0.5), 3, 11);
    good.provisionally(() => {
      for (const start of tracks.open.values()) this.#cover(good, start, this.#outline.head);
      this.#paint(pen, good, "work", bar, 0.8);
    });
    this.#paint(pen, bad, "trouble", bar, 0.6);
    this.#paint(pen, writes, "text", bar, 0.55);
    this.#paint(pen, calls, "text", Math.max(2, bar / 3), 1);
    this.drawMarks(pen, [...this.marks.values()]);
  }

  /**
   * @param {Pen} pen
   * @param {Mark[]} marks
   */
  drawMarks(pen, marks) {
    const radius = clamp(this.pitch * 0.3, 3, 4.5);
    for (const mark of marks) pen.circle(mark, radius + 2.5).fill("surface");
    for (const mark of marks) pen.sign(MARKS[mark.weight], mark, radius);
  }

  /** @param {Tracks} tracks */
  #take(tracks) {
    const taken = this.#taken;
    for (const name of /** @type {const} */ (["good", "bad"])) {
      const claims = tracks.claims[name];
      for (let at = taken[name]; at < claims.length; at += 2) {
        // In a merged lane the two colours would blur, so there the mark alone tells of trouble.
        const merged = this.teams[this.#laneOf[this.#outline.agent[claims[at]]]].length > 1;
        this.#cover(this.#planes[merged ? "good" : name], claims[at], claims[at + 1]);
      }
      taken[name] = claims.length;
    }
    for (const name of /** @type {const} */ (["calls", "writes"])) {
      const offsets = tracks[name];
      for (let at = taken[name]; at < offsets.length; at++) this.#cover(this.#planes[name], offsets[at], offsets[at]);
      taken[name] = offsets.length;
    }
    const axis = this.#axis;
    for (; taken.marks < tracks.marks.length; taken.marks += 2) {
      const [offset, weight] = [tracks.marks[taken.marks], tracks.marks[taken.marks + 1]];
      const [x, lane] = [axis.x(axis.position(offset)), this.#laneOf[this.#outline.agent[offset]]];
      if (x < axis.left || x > axis.left + axis.width + 1) continue;
      const cell = Math.floor(x / MARK_PX) * this.teams.length + lane;
      if (weight > (this.marks.get(cell)?.weight ?? -1)) this.marks.set(cell, { x, y: this.y(lane), offset, weight });
    }
  }

  /**
   * @param {Plane} plane
   * @param {number} start An offset, whose agent gives the lane.
   * @param {number} end
   */
  #cover(plane, start, end) {
    const axis = this.#axis;
    const columns = this.#columns;
    const scale = columns / (axis.to - axis.from);
    const pixel = columns / axis.width;
    const from = (axis.position(start) - axis.from) * scale;
    const length = (axis.position(end) - axis.from) * scale - from;
    // A gap parts a claim from the next, if there is room for one, and an instant is given some width.
    const to = from + (start === end ? 1.5 * pixel : length > 3 * pixel ? length - pixel : length);
    if (to < 0 || from > columns) return;
    plane.cover(this.#laneOf[this.#outline.agent[start]], Math.max(from, 0), Math.min(to, columns));
  }

  /**
   * @param {Pen} pen
   * @param {Plane} plane
   * @param {import("./pen.js").Colour} colour
   * @param {number} height
   * @param {number} alpha
   */
  #paint(pen, plane, colour, height, alpha) {
    const { left, width } = this.#axis;
    pen.context.imageSmoothingEnabled = false;
    pen.faded(alpha, () => {
      for (const lane of plane.lanes) {
        pen.context.drawImage(
          plane.image(pen.theme[colour]),
          0,
          lane,
          this.#columns,
          1,
          left,
          Math.round(this.y(lane) - height / 2),
          width,
          height,
        );
      }
    });
  }
}
