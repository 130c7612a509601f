// The tasks in layers by their dependencies, and grouped by queue. It grows with the outline, a task at a time.

import { clamp } from "./pen.js";

/** @typedef {import("../model/outline.js").Outline} Outline */
/**
 * Members are indexes of the outline's tasks, rising. `depths` are the least and the greatest among them.
 * @typedef {{id: number, queue: string, members: number[], depths: [number, number]}} Group
 */
/** @typedef {{from: number, to: number, dependents: number[]}} Edge Its ends are tasks, and a dependent is listed for each dependency. */

const [FEWEST_NAMED, MOST_NAMED] = [16, 512];
const GROUPS_A_LAYER = 3;

export class Layers {
  /** @type {Group[][]} */
  layers = [];
  /** @type {Map<number, Edge>} Those between the unnamed members of the same two groups are merged. */
  edges = new Map();
  /** How many steps of dependency share a layer. */
  steps = 1;
  /** No group with more tasks than this is drawn task by task. */
  named = FEWEST_NAMED;
  /** @type {Group[]} Each task's. */
  groups = [];

  /** @type {number[]} */
  #depths = [];
  #deepest = 0;
  /** @type {number[]} For each task a number that it shares with the other unnamed members of its group. */
  #ends = [];
  #groups = 0;

  /**
   * @param {Outline} outline
   * @param {number} most How many layers there is room for.
   * @param {number} across How many tasks there is room for in each.
   */
  extend(outline, most, across) {
    const { tasks } = outline;
    for (let at = this.#depths.length; at < tasks.length; at++) this.#depths.push(-1);
    for (let at = this.#ends.length; at < tasks.length; at++) this.#measure(outline, at);
    // Doubling keeps a chain that grows from being regrouped at every task.
    const steps = 2 ** Math.max(0, Math.ceil(Math.log2((this.#deepest + 1) / most)));
    const named = clamp(2 ** Math.ceil(Math.log2(across)), FEWEST_NAMED, MOST_NAMED);
    if (steps !== this.steps || named !== this.named) {
      Object.assign(this, { steps, named, layers: [], groups: [], edges: new Map() });
      this.#ends = [];
      this.#groups = 0;
    }
    const first = this.#ends.length;
    for (let at = first; at < tasks.length; at++) this.#group(at, tasks[at].queue);
    for (let to = first; to < tasks.length; to++) {
      for (const from of dependencies(outline, to)) {
        const key = this.#ends[from] * 2 ** 26 + this.#ends[to];
        const edge = this.edges.get(key);
        if (edge) edge.dependents.push(to);
        else this.edges.set(key, { from, to, dependents: [to] });
      }
    }
  }

  /**
   * A task may depend on a later one of the same post, and a chain may be too long for recursion.
   * @param {Outline} outline
   * @param {number} task
   */
  #measure(outline, task) {
    const depths = this.#depths;
    for (const stack = [task]; stack.length; ) {
      const at = stack[stack.length - 1];
      const before = depths[at] < 0 ? dependencies(outline, at) : [];
      const waiting = stack.length;
      for (const each of before) if (depths[each] < 0) stack.push(each);
      if (stack.length > waiting) continue;
      depths[at] = before.reduce((depth, each) => Math.max(depth, depths[each] + 1), Math.max(depths[at], 0));
      this.#deepest = Math.max(this.#deepest, depths[at]);
      stack.pop();
    }
  }

  /**
   * @param {number} task
   * @param {string} queue
   */
  #group(task, queue) {
    const depth = this.#depths[task];
    const at = Math.floor(depth / this.steps);
    this.layers[at] ??= [];
    const layer = this.layers[at];
    let group = layer.find((each) => each.queue === queue);
    if (!group && layer.length < GROUPS_A_LAYER) {
      group = { id: this.#groups++, queue, members: [], depths: [depth, depth] };
      layer.push(group);
    }
    group ??= Object.assign(layer[GROUPS_A_LAYER - 1], { queue: "other queues" });
    this.#ends.push(group.id * (this.named + 1) + Math.min(group.members.length, this.named));
    this.groups.push(group);
    group.depths = [Math.min(group.depths[0], depth), Math.max(group.depths[1], depth)];
    group.members.push(task);
  }
}

/**
 * @param {Outline} outline
 * @param {number} task
 */
function dependencies({ tasks, taskNumbers }, task) {
  return tasks[task].after.map((id) => (taskNumbers.get(id) ?? 0) - 1).filter((index) => index >= 0);
}
