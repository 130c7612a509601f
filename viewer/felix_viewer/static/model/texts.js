// The artifacts that are on display, and a few that were lately.

import { orRefusal } from "./source.js";

const KEPT_BEYOND_DISPLAY = 8;

export class Texts {
  /** @type {Map<string, {text?: string | import("./source.js").Refusal}>} The one used last is last. */
  #known = new Map();
  /** @type {Set<string>} */
  #used = new Set();
  #source;
  #changed;

  /**
   * @param {import("./source.js").Source} source
   * @param {() => void} changed
   */
  constructor(source, changed) {
    this.#source = source;
    this.#changed = changed;
  }

  /**
   * An artifact's text, or why there is none, or nothing while it loads.
   * @param {string} ref
   * @param {string} [run]
   */
  get(ref, run) {
    const known = this.#known.get(ref);
    const slot = known ?? {};
    this.#known.delete(ref);
    this.#known.set(ref, slot);
    this.#used.add(ref);
    if (!known) {
      orRefusal(this.#source.artifact(ref, run)).then((text) => {
        slot.text = text;
        this.#changed();
      });
    }
    return slot.text;
  }

  /** Call after rendering. */
  sweep() {
    for (const ref of [...this.#known.keys()].slice(0, -(this.#used.size + KEPT_BEYOND_DISPLAY)))
      this.#known.delete(ref);
    this.#used.clear();
  }
}
