// The part of the graph that is in view. Zooming in gives the layout more room, and leaves the text its size.

import { apart, middle } from "./geometry.js";
import { clamp } from "./pen.js";

/** @typedef {import("./pen.js").Point} Point */
/** @typedef {import("./pen.js").Box} Box */

const MOST_ZOOM = 64;
const DRAG_PX = 4;
const STEP_PX = 120;
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Viewport {
  zoom = 1;
  /** How far the whole is moved left and up. */
  x = 0;
  y = 0;
  /** Whether gestures move it. */
  enabled = false;
  /** Whether the last press was a drag, and so no click. */
  dragged = false;
  /** @type {Point | "selection" | undefined} What a zoom that is yet to be drawn should leave in its place. */
  pivot;

  /** @type {Map<number, Point>} */
  #pointers = new Map();
  #start = { x: 0, y: 0 };
  #surface;

  /** @param {import("./surface.js").Surface} surface */
  constructor(surface) {
    const { canvas } = surface;
    this.#surface = surface;
    canvas.addEventListener("pointerdown", (event) => this.#down(event));
    canvas.addEventListener("pointermove", (event) => this.#move(event));
    canvas.onpointerup = canvas.onpointercancel = ({ pointerId }) => this.#pointers.delete(pointerId);
    canvas.onwheel = (event) => this.#wheel(event);
    canvas.onkeydown = (event) => {
      if (!this.enabled || this.zoom === 1 || !Object.hasOwn(ARROWS, event.key) || !canvas.matches(":focus-visible"))
        return;
      event.preventDefault();
      this.x += STEP_PX * ARROWS[event.key][0];
      this.y += STEP_PX * ARROWS[event.key][1];
    };
  }

  /**
   * @param {number} factor
   * @param {Point} [about]
   */
  scale(factor, about) {
    const { x, y } = about ?? { x: this.#surface.width / 2, y: this.#surface.height / 2 };
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    const gain = zoom / this.zoom;
    Object.assign(this, { zoom, x: (this.x + x) * gain - x, y: (this.y + y) * gain - y, pivot: about ?? "selection" });
  }

  /**
   * @param {Box} box
   * @param {Point} [point] On the canvas, whose middle it is by default.
   */
  centre(box, point = { x: this.#surface.width / 2, y: this.#surface.height / 2 }) {
    [this.x, this.y] = [middle(box).x - point.x, middle(box).y - point.y];
  }

  /**
   * Leaves no more empty space in view than there has to be.
   * @param {Box} drawn All that there is to see.
   * @param {Box} frame Where on the canvas it goes.
   */
  confine(drawn, frame) {
    /** @type {(at: number, from: number, size: number, start: number, room: number) => number} */
    const within = (at, from, size, start, room) =>
      Math.round(size <= room ? from - start - (room - size) / 2 : clamp(at, from - start, from + size - start - room));
    this.x = within(this.x, drawn.x, drawn.w, frame.x, frame.w);
    this.y = within(this.y, drawn.y, drawn.h, frame.y, frame.h);
  }

  /** Where a box is on the canvas. @param {Box} box */
  place(box) {
    return { ...box, x: box.x - this.x, y: box.y - this.y };
  }

  /** @param {PointerEvent} event */
  #down(event) {
    this.dragged = false;
    if (!this.enabled || event.button) return;
    this.#surface.canvas.setPointerCapture(event.pointerId);
    this.#start = this.#surface.point(event);
    this.#pointers.set(event.pointerId, this.#start);
  }

  /** @param {PointerEvent} event */
  #move(event) {
    const [point, before] = [this.#surface.point(event), this.#pointers.get(event.pointerId)];
    if (!before) return;
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    this.#pointers.set(event.pointerId, point);
    this.dragged ||= apart(point, this.#start) > DRAG_PX;
    if (other) this.scale(Math.max(20, apart(point, other)) / Math.max(20, apart(before, other)), other);
    else if (this.dragged) [this.x, this.y] = [this.x + before.x - point.x, this.y + before.y - point.y];
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    if (!this.enabled) return;
    event.preventDefault();
    this.dragged = false;
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.x += event.deltaX * pixels;
    else this.scale(Math.exp((-event.deltaY * pixels) / (event.ctrlKey ? 100 : 400)), this.#surface.point(event));
  }
}
