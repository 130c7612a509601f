// Boxes, grids and the curves between them.

/** @typedef {import("./pen.js").Point} Point */
/** @typedef {import("./pen.js").Box} Box */
/** @typedef {[Point, Point, Point, Point]} Curve A cubic Bézier. */

/** @param {Box} box */
export function middle({ x, y, w, h }) {
  return { x: x + w / 2, y: y + h / 2 };
}

/**
 * @param {Point} one
 * @param {Point} other
 */
export function apart(one, other) {
  return Math.hypot(one.x - other.x, one.y - other.y);
}

/**
 * @param {Point} centre
 * @param {number} w
 * @param {number} h
 */
export function around({ x, y }, w, h) {
  return { x: Math.round(x - w / 2), y: Math.round(y - h / 2), w, h };
}

/**
 * @param {Box} box
 * @param {Point} point
 */
export function contains({ x, y, w, h }, point) {
  return point.x >= x && point.x < x + w && point.y >= y && point.y < y + h;
}

/**
 * @param {Box} a
 * @param {Box} b
 */
export function overlap(a, b) {
  return a.x < b.x + b.w && b.x < a.x + a.w && a.y < b.y + b.h && b.y < a.y + a.h;
}

/**
 * The largest square cells of which `count` fit in a box, row by row.
 * @param {Box} box
 * @param {number} count
 * @param {number} largest
 */
export function grid(box, count, largest) {
  let size = Math.min(largest, Math.sqrt((box.w * box.h) / count));
  while (size > 0.5 && Math.floor(box.w / size) * Math.floor(box.h / size) < count) size *= 0.97;
  const columns = Math.max(1, Math.floor(box.w / size));
  const cell = (/** @type {number} */ at) => ({
    x: box.x + (at % columns) * size,
    y: box.y + Math.floor(at / columns) * size,
    w: size,
    h: size,
  });
  return { size, columns, rows: Math.ceil(count / columns), cell };
}

/**
 * A curve that leaves and arrives along the given unit vectors, each pointing away from its own end.
 * @param {Point} from
 * @param {Point} out
 * @param {Point} to
 * @param {Point} into
 * @returns {Curve}
 */
export function link(from, out, to, into) {
  const reach = apart(from, to) * 0.38;
  return [
    from,
    { x: from.x + out.x * reach, y: from.y + out.y * reach },
    { x: to.x + into.x * reach, y: to.y + into.y * reach },
    to,
  ];
}

/**
 * @param {Curve} curve
 * @param {number} t
 */
export function along([a, b, c, d], t) {
  const s = 1 - t;
  const [p, q, r, u] = [s * s * s, 3 * s * s * t, 3 * s * t * t, t * t * t];
  return { x: p * a.x + q * b.x + r * c.x + u * d.x, y: p * a.y + q * b.y + r * c.y + u * d.y };
}

/**
 * Makes a stretch of a curve the pen's current path.
 * @param {import("./pen.js").Pen} pen
 * @param {Curve} curve
 */
export function trace(pen, curve, from = 0, to = 1) {
  const steps = Math.ceil((to - from) * 28) + 1;
  pen.context.beginPath();
  for (let step = 0; step <= steps; step++) {
    const { x, y } = along(curve, from + ((to - from) * step) / steps);
    pen.context.lineTo(x, y);
  }
  return pen;
}

/**
 * How many of `count` rising values are at most `value`.
 * @param {number} count
 * @param {(at: number) => number} valueAt
 * @param {number} value
 */
export function rank(count, valueAt, value) {
  let [low, high] = [0, count];
  while (low < high) {
    const at = (low + high) >> 1;
    if (valueAt(at) <= value) low = at + 1;
    else high = at;
  }
  return low;
}
