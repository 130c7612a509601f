// Where each task of the graph goes. Layers run left to right, or on a narrow screen top to bottom.

import { around, grid } from "./geometry.js";

/** @typedef {import("./pen.js").Box} Box */
/** @typedef {import("./layers.js").Group} Group */
/** @typedef {import("./layers.js").Layers} Layers */
/**
 * One task, or with `group` a block of them. `rank` is its place in its layer.
 * @typedef {{box: Box, members: number[], group?: Group, layer: number, rank: number}} Node
 */
/** @typedef {{from: Node, to: Node, edges: import("./layers.js").Edge[]}} Link All dependencies between two nodes. */

export const HEADING_PX = 30;
export const MOST_CELLS = 400;

export class Arrangement {
  /** @type {Node[]} */
  nodes;
  /** @type {Link[]} */
  links;
  /** @type {Box} Around all the nodes. */
  bounds;
  /** @type {Map<number | Group, Node>} */
  #places = new Map();
  #layers;

  /**
   * @param {Layers} layers
   * @param {import("../model/outline.js").Outline} outline
   * @param {{w: number, h: number}} area
   * @param {boolean} wide
   */
  constructor(layers, outline, area, wide) {
    const across = wide ? area.h / 56 : area.w / 114;
    layers.extend(outline, Math.max(2, Math.floor(wide ? area.w / 100 : area.h / 52)), across);
    this.#layers = layers;
    this.nodes = arrange(layers, area, wide);
    for (const node of this.nodes) this.#places.set(node.group ?? node.members[0], node);
    /** @type {Map<string, Link>} */
    const links = new Map();
    for (const edge of layers.edges.values()) {
      const [from, to] = [this.nodeOf(edge.from), this.nodeOf(edge.to)];
      const key = linkKey(from, to);
      links.get(key)?.edges.push(edge) ?? links.set(key, { from, to, edges: [edge] });
    }
    this.links = [...links.values()];
    const least = (/** @type {(box: Box) => number} */ of) =>
      this.nodes.reduce((value, { box }) => Math.min(value, of(box)), Infinity);
    const [x, y] = [least((box) => box.x), least((box) => box.y)];
    this.bounds = { x, y, w: -least((box) => -box.x - box.w) - x, h: -least((box) => -box.y - box.h) - y };
  }

  /** @param {number} task */
  nodeOf(task) {
    return /** @type {Node} */ (this.#places.get(task) ?? this.#places.get(this.#layers.groups[task]));
  }
}

/**
 * @param {Node} from
 * @param {Node} to
 */
export function linkKey(from, to) {
  return `${from.members[0]} ${to.members[0]}`;
}

/**
 * @param {Layers} all
 * @param {{w: number, h: number}} area
 * @param {boolean} wide
 * @returns {Node[]}
 */
function arrange(all, area, wide) {
  const layers = all.layers.filter(Boolean);
  const [length, breadth] = wide ? [area.w, area.h] : [area.h, area.w];
  const apart = layers.length > 6 ? 26 : layers.length > 4 ? 36 : 72;
  const [taskLength, taskBreadth, between] = wide ? [230, 46, apart] : [42, 104, 20];
  // Where a layer holds several steps, there are arrows between its tasks too.
  const beside = all.steps > 1 ? 22 : 10;
  const room = Math.max(3, Math.floor((breadth + beside) / (taskBreadth + beside)));
  const split = layers.map((groups) => nodesOf(groups, room, all.named));
  const weights = split.map((nodes) => (nodes.some(({ group }) => group) ? (wide ? 1.8 : 3.5) : 1));
  const weight = weights.reduce((sum, each) => sum + each, 0);
  const unit = Math.min(taskLength, (length - between * (layers.length - 1)) / weight);
  const gap = Math.min(2 * between, (length - unit * weight) / Math.max(1, layers.length - 1));
  let start = (length - unit * weight - gap * (layers.length - 1)) / 2;
  return split.flatMap((nodes, layer) => {
    const size = unit * weights[layer];
    const blocks = nodes.filter(({ group }) => group).length;
    const spare = breadth - beside * (nodes.length - 1);
    const one =
      blocks || wide
        ? Math.min(taskBreadth * (wide ? 1 : 0.85), spare / nodes.length)
        : Math.min(220, spare / nodes.length);
    const share = (spare - one * (nodes.length - blocks)) / Math.max(blocks, 1);
    const sizes = nodes.map(({ members, group }) => {
      if (!group) return one;
      if (!wide) return share;
      const inside = { x: 0, y: 0, w: size - 20, h: Math.max(8, share - HEADING_PX - 10) };
      const cells = grid(inside, Math.min(members.length, MOST_CELLS), 24);
      return Math.min(share, cells.rows * cells.size + HEADING_PX + 11);
    });
    let across = (spare - sizes.reduce((sum, each) => sum + each, 0)) / 2;
    const placed = nodes.map((node, rank) => {
      const [u, v] = [start + size / 2, across + sizes[rank] / 2];
      across += sizes[rank] + beside;
      const box = wide
        ? around({ x: u, y: v }, size, sizes[rank])
        : around({ x: v, y: u }, sizes[rank], node.group ? size : unit);
      return { ...node, box, layer, rank };
    });
    start += size + gap;
    return placed;
  });
}

/**
 * Names the tasks of as many groups as there is room for, the smallest first.
 * @param {Group[]} groups
 * @param {number} room
 * @param {number} most In one group.
 * @returns {{members: number[], group?: Group}[]}
 */
function nodesOf(groups, room, most) {
  const named = new Set();
  let spare = room - groups.length;
  for (const group of [...groups].sort((a, b) => a.members.length - b.members.length)) {
    const more = group.members.length - 1;
    if (more >= most || more > spare) break;
    named.add(group);
    spare -= more;
  }
  return groups.flatMap((group) =>
    named.has(group) ? group.members.map((task) => ({ members: [task] })) : [{ members: group.members, group }],
  );
}
