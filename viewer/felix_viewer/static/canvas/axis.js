// The timeline's x axis: the beat, with a little room for each record so that a burst does not collapse to a line.

import { rank } from "./geometry.js";
import { clamp } from "./pen.js";

/** @typedef {import("../model/outline.js").Outline} Outline */

const RECORD_MS = 2;
const SHORTEST_LIVE_MS = 10_000;
/** A live run's axis grows in steps, so that it is seldom drawn again from the start. */
const GROWTH = 1.2;
const CLOSEST_MS = 60;
const LABEL_PX = 84;
const STEPS_S = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400,
];

export class Axis {
  /** The positions at the two ends of what is on display. */
  from = 0;
  to = 1;
  left = 0;
  width = 1;
  zoomed = false;
  #whole = 1;
  #outline;

  /** @param {Outline} outline */
  constructor(outline) {
    this.#outline = outline;
  }

  /**
   * @param {number} left
   * @param {number} width
   * @param {boolean} growing Whether more records may come.
   */
  fit(left, width, growing) {
    const end = Math.max(1, this.position(this.#outline.head));
    const steps = Math.max(0, Math.ceil(Math.log(end / SHORTEST_LIVE_MS) / Math.log(GROWTH)));
    this.#whole = growing ? SHORTEST_LIVE_MS * GROWTH ** steps : end;
    Object.assign(this, { left, width }, this.zoomed ? {} : { from: 0, to: this.#whole });
  }

  /** @param {number} offset */
  position(offset) {
    return this.#outline.beat[offset] + (offset - 1) * RECORD_MS;
  }

  /** @param {number} position */
  x(position) {
    return this.left + ((position - this.from) / (this.to - this.from)) * this.width;
  }

  /** The last offset at or left of x. @param {number} x */
  offsetAt(x) {
    return Math.max(
      1,
      rank(this.#outline.head, (at) => this.position(at + 1), this.#positionAt(x) + 1e-6),
    );
  }

  /**
   * @param {number} factor Above 1 to come closer.
   * @param {number} x The point that stays still.
   */
  zoom(factor, x) {
    const span = Math.min(Math.max((this.to - this.from) / factor, CLOSEST_MS), this.#whole);
    this.#show(this.#positionAt(x) - ((x - this.left) / this.width) * span, span);
  }

  /** @param {number} pixels */
  pan(pixels) {
    this.#show(this.#positionAt(this.left + pixels), this.to - this.from);
  }

  /** Turns the page if a position is out of sight. @param {number} position */
  reveal(position) {
    const span = this.to - this.from;
    if (this.zoomed && (position < this.from || position > this.to)) this.#show(position - span * 0.2, span);
  }

  /** Round times since the start of the run. Pauses are cut short, so they are not evenly spaced. */
  ticks() {
    const { time, beat, head } = this.#outline;
    const [first, last] = [this.offsetAt(this.left), Math.min(head, this.offsetAt(this.left + this.width) + 1)];
    const filled = clamp((this.x(this.position(last)) - this.left) / this.width, 0.01, 1);
    const wantedS =
      ((Math.min(beat[last] - beat[first], this.to - this.from) / 1000) * LABEL_PX) / (this.width * filled);
    const stepMs = 1000 * (STEPS_S.find((step) => step >= wantedS) ?? STEPS_S[STEPS_S.length - 1]);
    const ticks = [];
    for (let x = this.left; x <= this.left + this.width; ) {
      const before = this.offsetAt(x - 0.01);
      const sinceMs = time[before] - time[1] + Math.max(0, this.#positionAt(x) - this.position(before) - RECORD_MS);
      let elapsedMs = Math.ceil(sinceMs / stepMs) * stepMs;
      let offset = this.#outline.offsetAtTime(time[1] + elapsedMs - 0.5);
      if (offset === head && elapsedMs) break;
      let pastMs = time[1] + elapsedMs - time[offset];
      if (pastMs > beat[offset + 1] - beat[offset] && elapsedMs) {
        // That time falls in a pause that was cut, so the label gives the time at which the pause ends.
        [elapsedMs, pastMs] = [time[++offset] - time[1], 0];
      }
      const at = this.x(this.position(offset) + pastMs);
      if (at >= this.left - 1 && at <= this.left + this.width) ticks.push({ x: at, label: clock(elapsedMs, stepMs) });
      x = Math.max(x, at) + LABEL_PX * 0.7;
    }
    return ticks;
  }

  /** @param {number} x */
  #positionAt(x) {
    return this.from + ((x - this.left) / this.width) * (this.to - this.from);
  }

  /**
   * @param {number} from
   * @param {number} span
   */
  #show(from, span) {
    this.from = clamp(from, 0, this.#whole - span);
    this.to = this.from + span;
    this.zoomed = span < this.#whole;
  }
}

/**
 * @param {number} elapsedMs
 * @param {number} stepMs
 */
function clock(elapsedMs, stepMs) {
  const two = (/** @type {number} */ number) => String(Math.floor(number)).padStart(2, "0");
  const seconds = Math.floor(elapsedMs / 1000);
  const minutes =
    seconds >= 3600 ? `${Math.floor(seconds / 3600)}:${two((seconds / 60) % 60)}` : Math.floor(seconds / 60);
  const fraction = stepMs < 1000 ? `.${two((elapsedMs % 1000) / 10)}`.slice(0, stepMs < 100 ? 3 : 2) : "";
  return `${minutes}:${two(seconds % 60)}${fraction}`;
}
