// Text, boxes and symbols in the theme's colours.

/** @typedef {import("./surface.js").Theme} Theme */
/** @typedef {Exclude<keyof Theme, "font" | "mono">} Colour */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{x: number, y: number, w: number, h: number}} Box */
/** @typedef {"dot" | "ring" | "dashed" | "active" | "square" | "diamond" | "triangle" | "cross" | "tick" | "dash" | "lock"} Shape */
/** @typedef {{shape: Shape, colour: Colour}} Sign */
/** @typedef {{size?: number, weight?: number, colour?: Colour, mono?: boolean, align?: CanvasTextAlign, max?: number}} Type */

export const TURN = 2 * Math.PI;
const FITS_KEPT = 2000;
const LONGEST_LINE_CHARS = 160;

/** @type {Record<import("../model/run_state.js").Status, Sign>} */
export const TASK_SIGNS = {
  blocked: { shape: "dashed", colour: "muted" },
  ready: { shape: "ring", colour: "text" },
  claimed: { shape: "active", colour: "work" },
  done: { shape: "tick", colour: "done" },
  dead: { shape: "triangle", colour: "trouble" },
  cancelled: { shape: "dash", colour: "muted" },
};

export class Pen {
  /** @type {Map<string, [string, number]>} */
  #fits = new Map();
  /** Setting a font is slow even when it is the same. */
  #font = "";

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Theme} theme
   */
  constructor(canvas, theme) {
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.theme = theme;
  }

  /**
   * @param {number} width
   * @param {number} height
   * @param {number} ratio
   */
  reset(width, height, ratio) {
    const { context } = this;
    const [across, down] = [Math.round(width * ratio), Math.round(height * ratio)];
    if (context.canvas.width !== across || context.canvas.height !== down)
      Object.assign(context.canvas, { width: across, height: down });
    this.#font = "";
    context.setTransform(ratio, 0, 0, ratio, 0, 0);
    context.clearRect(0, 0, width + 1, height + 1);
    Object.assign(context, { textBaseline: "middle", lineCap: "round", lineJoin: "round" });
  }

  /**
   * @param {number} alpha
   * @param {() => void} draw
   */
  faded(alpha, draw) {
    const before = this.context.globalAlpha;
    this.context.globalAlpha = before * clamp(alpha, 0, 1);
    draw();
    this.context.globalAlpha = before;
  }

  /**
   * @param {Box} box
   * @param {() => void} draw
   */
  clipped(box, draw) {
    this.context.save();
    this.box(box, 0).context.clip();
    draw();
    this.context.restore();
    this.#font = "";
  }

  /** Fills the current path. @param {Colour} colour */
  fill(colour, alpha = 1) {
    this.context.fillStyle = this.theme[colour];
    this.faded(alpha, () => this.context.fill());
  }

  /**
   * Strokes the current path.
   * @param {Colour} colour
   * @param {number[]} [dash]
   */
  stroke(colour, width = 1, alpha = 1, dash = undefined) {
    const { context } = this;
    context.strokeStyle = this.theme[colour];
    context.lineWidth = width;
    if (dash) context.setLineDash(dash);
    this.faded(alpha, () => context.stroke());
    if (dash) context.setLineDash([]);
  }

  /**
   * @param {Box} box
   * @param {number} radius
   */
  box({ x, y, w, h }, radius, grow = 0) {
    this.context.beginPath();
    this.context.roundRect(x - grow, y - grow, w + 2 * grow, h + 2 * grow, radius + grow);
    return this;
  }

  /**
   * @param {Point} centre
   * @param {number} radius
   */
  circle({ x, y }, radius) {
    this.context.beginPath();
    this.context.arc(x, y, Math.max(radius, 0), 0, TURN);
    return this;
  }

  /** @param {number[]} coordinates x and y in turn. */
  line(...coordinates) {
    this.context.beginPath();
    for (let at = 0; at < coordinates.length; at += 2) this.context.lineTo(coordinates[at], coordinates[at + 1]);
    return this;
  }

  /**
   * @param {Point} from
   * @param {Point} tip
   */
  arrowhead(from, { x, y }) {
    const back = Math.atan2(from.y - y, from.x - x);
    const barbs = [back - 0.5, back + 0.5].flatMap((angle) => [x + 7 * Math.cos(angle), y + 7 * Math.sin(angle)]);
    return this.line(x, y, ...barbs);
  }

  /**
   * Writes one line, cut short at `type.max`, and returns its width.
   * @param {string} text
   * @param {number} x
   * @param {number} y
   * @param {Type} [type]
   */
  text(text, x, y, type = {}) {
    const [shown, width] = this.#fit(text, type);
    this.context.fillStyle = this.theme[type.colour ?? "text"];
    this.context.textAlign = type.align ?? "left";
    this.context.fillText(shown, x, y);
    return width;
  }

  /**
   * @param {string} text
   * @param {Type} [type]
   */
  measure(text, type = {}) {
    return this.#fit(text, type)[1];
  }

  /**
   * Writes a word or a count on a small plate, and returns its box.
   * @param {string} text
   * @param {Point} centre
   * @param {Colour} colour
   */
  chip(text, { x, y }, colour, max = 120) {
    /** @type {Type} */
    const type = { size: 11, weight: 600, colour, align: "center", max };
    const w = this.measure(text, type) + 14;
    const box = { x: x - w / 2, y: y - 10, w, h: 20 };
    this.box(box, 10).fill("surface");
    this.stroke(colour, 1, 0.7);
    this.text(text, x, y + 0.5, type);
    return box;
  }

  /**
   * @param {Sign} sign
   * @param {Point} centre
   * @param {number} r
   */
  sign({ shape, colour }, centre, r) {
    const { x, y } = centre;
    const width = clamp(r * 0.3, 1, 2);
    switch (shape) {
      case "dot":
        return this.circle(centre, r).fill(colour);
      case "ring":
        return this.circle(centre, r - width / 2).stroke(colour, width, 0.8);
      case "dashed":
        return this.circle(centre, r - width / 2).stroke(colour, width, 0.9, [0.1, (TURN * (r - width / 2)) / 8 - 0.1]);
      case "active":
        if (r >= 4) this.circle(centre, r * 1.15).fill(colour, 0.25);
        return this.circle(centre, r >= 4 ? r * 0.68 : r).fill(colour);
      case "square":
        return this.box({ x: x - r * 0.85, y: y - r * 0.85, w: r * 1.7, h: r * 1.7 }, r * 0.3).fill(colour);
      case "diamond":
        return this.line(x, y - r * 1.1, x + r * 1.1, y, x, y + r * 1.1, x - r * 1.1, y).fill(colour);
      case "triangle":
        return this.line(x, y - r, x + r * 1.1, y + r * 0.9, x - r * 1.1, y + r * 0.9).fill(colour);
      case "cross":
        r *= 0.75;
        return this.line(x - r, y - r, x + r, y + r, x, y, x + r, y - r, x - r, y + r).stroke(colour, width * 1.5);
      case "tick":
        return this.line(x - r * 0.8, y, x - r * 0.25, y + r * 0.6, x + r * 0.8, y - r * 0.6).stroke(
          colour,
          width * 1.25,
        );
      case "dash":
        return this.line(x - r * 0.7, y, x + r * 0.7, y).stroke(colour, width);
      case "lock":
        this.circle({ x, y: y - r * 0.35 }, r * 0.55).stroke(colour, width);
        return this.box({ x: x - r * 0.9, y: y - r * 0.2, w: r * 1.8, h: r * 1.25 }, r * 0.25).fill(colour);
    }
  }

  /**
   * @param {string} text
   * @param {Type} type
   */
  #fit(text, { size = 12, weight = 400, mono = false, max = Infinity }) {
    const font = `${weight} ${size}px ${mono ? this.theme.mono : this.theme.font}`;
    if (font !== this.#font) this.context.font = this.#font = font;
    const line = text.slice(0, LONGEST_LINE_CHARS);
    const key = `${font} ${Math.floor(max)} ${line}`;
    let fit = this.#fits.get(key);
    if (!fit) {
      if (this.#fits.size >= FITS_KEPT) this.#fits.clear();
      fit = this.#shorten(line.replace(/\s+/g, " "), Math.floor(max));
      this.#fits.set(key, fit);
    }
    return fit;
  }

  /**
   * @param {string} line
   * @param {number} max
   * @returns {[string, number]}
   */
  #shorten(line, max) {
    const width = (/** @type {string} */ text) => this.context.measureText(text).width;
    if (width(line) <= max) return [line, width(line)];
    const letters = [...line];
    // Titles that end in a path differ at their ends, so those lose their middle.
    const tail = /\/\S+$/.test(line) ? 0.62 : 0;
    const cut = (/** @type {number} */ count) => {
      const last = Math.floor(count * tail);
      return `${letters
        .slice(0, count - last)
        .join("")
        .trimEnd()}…${letters.slice(letters.length - last).join("")}`;
    };
    let [low, high] = [0, letters.length];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (width(cut(middle)) <= max) low = middle;
      else high = middle - 1;
    }
    return low ? [cut(low), width(cut(low))] : ["", 0];
  }
}

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}

const NUMBERS = new Intl.NumberFormat("en");

/** @param {number} count */
export function figure(count) {
  return NUMBERS.format(count);
}
