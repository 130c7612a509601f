// The whole run from left to right, with the playhead. Drag to scrub, and wheel or pinch to zoom.

import { unitsOf } from "../model/run_state.js";
import { Axis } from "./axis.js";
import { apart, rank } from "./geometry.js";
import { Lanes } from "./lanes.js";
import { clamp, figure, Pen } from "./pen.js";
import { Roster, teams } from "./roster.js";
import { Surface } from "./surface.js";
import { Tracks } from "./tracks.js";

/** @typedef {import("./surface.js").Selection} Selection */
/** @typedef {import("./pen.js").Point} Point */

const RULER_PX = 22;
const THINNEST_LANE_PX = 13;
const DRAG_PX = 4;

export class Timeline {
  #tracks = new Tracks();
  /** All but the playhead, drawn again only when the run grows or the scale changes. */
  #backdrop = document.createElement("canvas");
  /** @type {{scale: string, head: number, lanes: Lanes, pen: Pen} | undefined} */
  #drawn;
  /** @type {Map<number, Point>} */
  #pointers = new Map();
  /** @type {{start: Point, gesture: "click" | "drag" | "pinch"} | undefined} */
  #press;
  #revealed = 0;
  #surface;
  #player;
  #axis;
  #onSelect;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {import("../model/player.js").Player} player
   * @param {(selection: Selection) => void} onSelect
   */
  constructor(canvas, player, onSelect) {
    this.#surface = new Surface(canvas);
    this.#player = player;
    this.#axis = new Axis(player.outline);
    this.#onSelect = onSelect;
    canvas.style.touchAction = "none";
    canvas.onpointerdown = (event) => this.#down(event);
    canvas.onpointermove = (event) => this.#move(event);
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#up(event);
    canvas.ondblclick = () => this.#axis.zoom(0, 0);
    canvas.onwheel = (event) => {
      event.preventDefault();
      const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.#axis.pan(event.deltaX * pixels);
      else
        this.#axis.zoom(Math.exp((-event.deltaY * pixels) / (event.ctrlKey ? 100 : 400)), this.#surface.point(event).x);
    };
  }

  /** @param {import("./surface.js").View} view */
  draw({ selection }) {
    const [player, surface, axis] = [this.#player, this.#surface, this.#axis];
    const { outline, offset } = player;
    const roster = Roster.of(player);
    const gutter = surface.width < 620 ? 62 : 104;
    const growing = player.connection.state !== "offline" && !outline.kinds.numbers.has("run_ended");
    axis.fit(gutter, Math.max(1, surface.width - gutter - 16), growing);
    const toNext = offset < outline.head ? outline.beat[offset + 1] - outline.beat[offset] : 0;
    const position = axis.position(offset) + clamp(player.beat - outline.beat[offset], 0, toNext);
    if (offset !== this.#revealed && !this.#press) axis.reveal(position);
    this.#revealed = offset;
    if (
      !surface.begin([position, outline.head, axis.from, axis.to, roster.version, selection?.type, selection?.id]) ||
      !offset
    )
      return;

    const { pen, width, height, ratio } = surface;
    const lanes = this.#refresh(roster);
    const x = axis.x(position);
    pen.context.drawImage(this.#backdrop, 0, 0, this.#backdrop.width / ratio, this.#backdrop.height / ratio);
    // What is yet to happen is fainter.
    const cut = clamp(x + 6, axis.left, width);
    pen.context.globalCompositeOperation = "destination-out";
    pen.box({ x: cut, y: RULER_PX, w: width - cut, h: height }, 0).fill("text", 0.58);
    pen.context.globalCompositeOperation = "source-over";
    this.#drawSelection(lanes, selection);
    if (x < axis.left - 1 || x > axis.left + axis.width + 1) return;
    pen.line(x, RULER_PX - 4, x, height - 3).stroke("text", 1.5);
    pen.line(x - 5, RULER_PX - 7, x + 5, RULER_PX - 7, x, RULER_PX).fill("text");
    const covered = [...lanes.marks.values()].filter((mark) => mark.offset <= offset && x - mark.x < 5);
    lanes.drawMarks(pen, covered);
  }

  /** @param {Roster} roster */
  #refresh(roster) {
    const { width, height, ratio, version, pen: front } = this.#surface;
    const [axis, { outline }] = [this.#axis, this.#player];
    const spendPx = outline.spend.length ? clamp(Math.round(height * 0.17), 14, 30) : 0;
    const inTokens = !outline.spend.at(-1)?.[1] || unitsOf(this.#player.runState.budgets.get("run"))[0] === "tokens";
    const scale = [version, roster.version, axis.from, axis.to, spendPx, inTokens].join();
    if (this.#drawn?.scale !== scale) {
      const room = height - RULER_PX - spendPx - 6;
      const most = Math.max(2, Math.floor(room / THINNEST_LANE_PX));
      const apart = roster.leads.length + roster.workers.length <= most;
      const rows = [...teams(roster.leads, apart ? most : 1), ...teams(roster.workers, most - 1)];
      const lanes = new Lanes(outline, axis, rows, {
        top: RULER_PX + 1,
        pitch: Math.min(30, room / rows.length),
        ratio,
      });
      this.#drawn = { scale, head: 0, lanes, pen: new Pen(this.#backdrop, front.theme) };
    }
    const { lanes, pen, head } = this.#drawn;
    if (head === outline.head) return lanes;
    this.#drawn.head = outline.head;
    this.#tracks.extend(outline);
    pen.reset(width, height, ratio);
    for (const { x, label } of axis.ticks()) {
      const type = /** @type {const} */ ({ size: 10, colour: "muted", mono: true, align: "center" });
      pen.line(x, RULER_PX - 3, x, height - 4).stroke("line", 1, 0.6);
      pen.text(label, Math.min(x, width - pen.measure(label, type) / 2 - 2), 9, type);
    }
    for (const [lane, names] of lanes.teams.entries()) {
      const y = lanes.y(lane);
      const type = /** @type {const} */ ({ size: lanes.pitch < 15 ? 10 : 11.5, colour: "muted", align: "right" });
      const more = names.length > 1 ? pen.text(` +${names.length - 1}`, axis.left - 10, y, type) : 0;
      pen.text(names[0], axis.left - 10 - more, y, { ...type, max: axis.left - 14 - more });
      pen.line(axis.left, y, axis.left + axis.width, y).stroke("line", 1, 0.7);
    }
    lanes.draw(pen, this.#tracks);
    if (spendPx) this.#drawSpend(pen, height - 5, spendPx - 4, inTokens);
    return lanes;
  }

  /**
   * @param {Pen} pen
   * @param {number} base
   * @param {number} rise
   * @param {boolean} inTokens
   */
  #drawSpend(pen, base, rise, inTokens) {
    const [axis, { outline }] = [this.#axis, this.#player];
    const [spend, head] = [inTokens ? outline.tokens : outline.spend, outline.head];
    const spent = (/** @type {number} */ offset) =>
      spend[rank(spend.length, (at) => spend[at][0], offset) - 1]?.[1] ?? 0;
    const end = clamp(axis.x(axis.position(head)), axis.left, axis.left + axis.width);
    const xs = Array.from({ length: Math.ceil((end - axis.left) / 2) + 1 }, (_, at) =>
      Math.min(end, axis.left + 2 * at),
    );
    const sums = xs.map((x) => spent(axis.offsetAt(x)));
    const most = Math.max(1, spent(head), ...sums);
    const curve = xs.flatMap((x, at) => [x, base - (sums[at] / most) * rise]);
    pen.line(axis.left, base, ...curve, end, base).fill("muted", 0.16);
    pen.line(...curve).stroke("muted", 1.25);
    const sum = sums[sums.length - 1];
    const total = inTokens ? `${figure(sum)} tokens` : `$${(sum / 1e6).toFixed(most < 1e5 ? 4 : 2)}`;
    const type = { size: 10, mono: true };
    const after = end + pen.measure(total, type) + 12 < axis.left + axis.width;
    const w = pen.measure(total, type) + 6;
    if (!after) pen.box({ x: end - w - 1, y: base - 12, w, h: 11 }, 2).fill("surface", 0.85);
    pen.text(total, after ? end + 8 : end - 4, base - 6, { ...type, align: after ? "left" : "right" });
    pen.text("spend", axis.left - 10, base - rise / 2 + 1, {
      size: rise < 18 ? 10 : 11.5,
      colour: "muted",
      align: "right",
    });
  }

  /**
   * @param {Lanes} lanes
   * @param {Selection} selection
   */
  #drawSelection(lanes, selection) {
    const [axis, { pen, width, height }] = [this.#axis, this.#surface];
    const lane = selection?.type === "agent" ? lanes.teams.findIndex((names) => names.includes(selection.id)) : -1;
    if (lane >= 0)
      pen.box({ x: 4, y: lanes.y(lane) - lanes.pitch / 2, w: width - 12, h: lanes.pitch }, 4).fill("text", 0.09);
    const x = selection?.type === "record" ? axis.x(axis.position(Number(selection.id))) : NaN;
    if (x >= axis.left) pen.line(x, RULER_PX, x, height - 4).stroke("text", 1, 0.7, [2, 4]);
  }

  /** @param {PointerEvent} event */
  #down(event) {
    if (event.button || !this.#player.offset) return;
    const point = this.#surface.point(event);
    this.#surface.canvas.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, point);
    this.#press = { start: point, gesture: this.#pointers.size > 1 ? "pinch" : "click" };
  }

  /** @param {PointerEvent} event */
  #move(event) {
    const point = this.#surface.point(event);
    const [press, before] = [this.#press, this.#pointers.get(event.pointerId)];
    if (!press || !before) {
      const { mark, agent } = this.#under(point);
      const tip = mark ? this.#player.outline.kindAt(mark.offset).replaceAll("_", " ") : agent;
      return this.#surface.hint(tip ? "pointer" : "ew-resize", tip);
    }
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    this.#pointers.set(event.pointerId, point);
    if (other)
      this.#axis.zoom(Math.max(20, Math.abs(point.x - other.x)) / Math.max(20, Math.abs(before.x - other.x)), other.x);
    if (press.gesture === "click" && Math.abs(point.x - press.start.x) > DRAG_PX) press.gesture = "drag";
    if (press.gesture === "drag") this.#player.seek(this.#axis.offsetAt(point.x));
  }

  /** @param {PointerEvent} event */
  #up(event) {
    const press = this.#press;
    this.#pointers.delete(event.pointerId);
    if (!this.#pointers.size) this.#press = undefined;
    if (press?.gesture !== "click" || event.type === "pointercancel") return;
    const { mark, agent } = this.#under(press.start);
    if (agent) return this.#onSelect({ type: "agent", id: agent });
    this.#player.seek(mark?.offset ?? this.#axis.offsetAt(press.start.x));
    if (mark) this.#onSelect({ type: "record", id: String(mark.offset) });
  }

  /**
   * The nearest mark within reach, or the agent whose name is there.
   * @param {Point} point
   * @returns {{mark?: import("./lanes.js").Mark, agent?: string}}
   */
  #under({ x, y }) {
    const lanes = this.#drawn?.lanes;
    if (!lanes) return {};
    if (x < this.#axis.left - 8) return { agent: lanes.teams[Math.floor((y - lanes.top) / lanes.pitch)]?.[0] };
    const distance = (/** @type {Point} */ mark) => apart(mark, { x, y });
    return {
      mark: [...lanes.marks.values()].filter((mark) => distance(mark) < 9).sort((a, b) => distance(a) - distance(b))[0],
    };
  }
}
