// The lanes at one scale, as a value for each pixel. New records are added to it, so a frame never reads the whole run.

import { clamp } from "./pen.js";
import { MARKS } from "./tracks.js";

/** @typedef {import("./pen.js").Pen} Pen */
/** @typedef {import("./tracks.js").Tracks} Tracks */
/** @typedef {{x: number, y: number, offset: number, weight: number}} Mark */

const MARK_PX = 9;

export class Lanes {
  /** @type {Map<number, Mark>} At most one for each few pixels of a lane. */
  marks = new Map();
  #taken = { good: 0, bad: 0, calls: 0, writes: 0, marks: 0 };
  #mask = document.createElement("canvas");
  #outline;
  #axis;
  #columns;
  #laneOf;
  /** Each holds, for each pixel, how much more is covered there than in the pixel to its left. */
  #steps;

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
    const plane = () => new Float32Array((this.#columns + 2) * teams.length);
    this.#steps = { good: plane(), bad: plane(), calls: plane(), writes: plane() };
    Object.assign(this.#mask, { width: this.#columns, height: teams.length });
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
    const work = this.#steps.good.slice();
    for (const start of tracks.open.values()) this.#cover(work, start, this.#outline.head);
    const bar = clamp(Math.round(this.pitch * 0.5), 3, 11);
    this.#paint(pen, work, "work", bar, 0.8, true);
    this.#paint(pen, this.#steps.bad, "trouble", bar, 0.6, true);
    if (tracks.writes.length) this.#paint(pen, this.#steps.writes, "text", bar, 0.55, false);
    if (tracks.calls.length) this.#paint(pen, this.#steps.calls, "text", Math.max(2, bar / 3), 1, false);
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
        this.#cover(this.#steps[merged ? "good" : name], claims[at], claims[at + 1]);
      }
      taken[name] = claims.length;
    }
    for (const name of /** @type {const} */ (["calls", "writes"])) {
      const offsets = tracks[name];
      for (let at = taken[name]; at < offsets.length; at++) this.#cover(this.#steps[name], offsets[at], offsets[at]);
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
   * @param {Float32Array} steps
   * @param {number} start An offset, whose agent gives the lane.
   * @param {number} end
   */
  #cover(steps, start, end) {
    const axis = this.#axis;
    const columns = this.#columns;
    const scale = columns / (axis.to - axis.from);
    const pixel = columns / axis.width;
    const from = (axis.position(start) - axis.from) * scale;
    const length = (axis.position(end) - axis.from) * scale - from;
    // A gap parts a claim from the next, if there is room for one, and an instant is given some width.
    const to = from + (start === end ? 1.5 * pixel : length > 3 * pixel ? length - pixel : length);
    if (to < 0 || from > columns) return;
    const row = this.#laneOf[this.#outline.agent[start]] * (columns + 2);
    addStep(steps, row, Math.max(from, 0), 1);
    addStep(steps, row, Math.min(to, columns), -1);
  }

  /**
   * @param {Pen} pen
   * @param {Float32Array} steps
   * @param {import("./pen.js").Colour} colour
   * @param {number} height
   * @param {number} alpha
   * @param {boolean} shared Whether a merged lane is as strong as the share of its agents that are covered.
   */
  #paint(pen, steps, colour, height, alpha, shared) {
    const columns = this.#columns;
    const mask = /** @type {CanvasRenderingContext2D} */ (this.#mask.getContext("2d"));
    const image = mask.createImageData(columns, this.teams.length);
    const { data } = image;
    for (const [lane, names] of this.teams.entries()) {
      const scale = (255 * alpha) / (shared ? names.length : 1);
      const most = 255 * alpha;
      for (let column = 0, covered = 0; column < columns; column++) {
        covered += steps[lane * (columns + 2) + column];
        // One busy agent in a lane of a hundred must still show.
        data[(lane * columns + column) * 4 + 3] = Math.min(
          most,
          covered * scale + (names.length > 1 && covered > 0.05 ? 30 : 0),
        );
      }
    }
    mask.putImageData(image, 0, 0);
    Object.assign(mask, { globalCompositeOperation: "source-in", fillStyle: pen.theme[colour] });
    mask.fillRect(0, 0, columns, this.teams.length);
    pen.context.imageSmoothingEnabled = false;
    for (let lane = 0; lane < this.teams.length; lane++) {
      pen.context.drawImage(
        this.#mask,
        0,
        lane,
        columns,
        1,
        this.#axis.left,
        Math.round(this.y(lane) - height / 2),
        this.#axis.width,
        height,
      );
    }
  }
}

/**
 * Shares a step between two pixels, which smooths its edge.
 * @param {Float32Array} steps
 * @param {number} row
 * @param {number} column
 * @param {number} size
 */
function addStep(steps, row, column, size) {
  const whole = Math.floor(column);
  steps[row + whole] += size * (1 - (column - whole));
  steps[row + whole + 1] += size * (column - whole);
}
