// A canvas that follows its CSS box, the screen's density and the page's theme, and knows when a frame can be skipped.

import { Pen } from "./pen.js";

/** @typedef {import("../ui/page.js").Selection | null} Selection */
/** @typedef {{selection: Selection, graph: boolean}} View */
/** @typedef {Record<(typeof COLOURS)[number] | "font" | "mono", string>} Theme */

const COLOURS = /** @type {const} */ ([
  "bg",
  "surface",
  "raised",
  "line",
  "text",
  "muted",
  "work",
  "message",
  "trouble",
  "refusal",
  "done",
]);

export class Surface {
  width = 0;
  height = 0;
  ratio = 1;
  /** Changes whenever the size or the theme does. */
  version = 0;

  #dark = matchMedia("(prefers-color-scheme: dark)");
  #still = matchMedia("(prefers-reduced-motion: reduce)");
  #look = "";
  /** @type {unknown[]} */
  #drawn = [];

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = new Pen(canvas, readTheme(canvas));
    new ResizeObserver(([{ contentRect }]) => {
      this.width = Math.floor(contentRect.width);
      this.height = Math.floor(contentRect.height);
    }).observe(canvas);
  }

  get reducedMotion() {
    return this.#still.matches;
  }

  /**
   * Clears the canvas for a new frame, unless it would be the same as the last.
   * @param {unknown[]} inputs All that the frame depends on.
   */
  begin(inputs) {
    if (!this.width || !this.height) return false;
    const look = [this.width, this.height, devicePixelRatio, this.#dark.matches, this.reducedMotion].join();
    if (look === this.#look && inputs.every((input, at) => input === this.#drawn[at])) return false;
    if (look !== this.#look) {
      this.#look = look;
      this.ratio = devicePixelRatio;
      this.version++;
      this.pen = new Pen(this.canvas, readTheme(this.canvas));
    }
    this.#drawn = inputs;
    this.pen.reset(this.width, this.height, this.ratio);
    return true;
  }

  /** @param {MouseEvent} event */
  point(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  /**
   * @param {string} cursor
   * @param {string} [tip]
   */
  hint(cursor, tip = "") {
    this.canvas.style.cursor = cursor;
    this.canvas.title = tip;
  }
}

/** @param {HTMLCanvasElement} canvas */
function readTheme(canvas) {
  const style = getComputedStyle(canvas);
  // A canvas cannot read `light-dark()` or `var()`, so CSS resolves each colour first.
  const colours = COLOURS.map((name) => {
    canvas.style.color = `var(--${name})`;
    return [name, style.color];
  });
  const fonts = { font: style.getPropertyValue("--font"), mono: style.getPropertyValue("--mono") };
  return /** @type {Theme} */ ({ ...Object.fromEntries(colours), ...fonts });
}
