// What a reader has unfolded or picked in one panel, and what was worked out for it.

export class Choices {
  /** Changes with every choice. */
  version = 0;
  /** @type {Map<string, number>} */
  #chosen = new Map();
  /** @type {Map<string, any>} */
  #made = new Map();
  #changed;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
  }

  /** @param {string} name */
  get(name) {
    return this.#chosen.get(name);
  }

  /**
   * @param {string} name
   * @param {number} value
   */
  set(name, value) {
    this.#chosen.set(name, value);
    this.version++;
    this.#changed();
  }

  /**
   * For what is too costly to work out at every frame.
   * @template Value
   * @param {string} name It must stand for all that the value depends on.
   * @param {() => Value} make
   * @returns {Value}
   */
  once(name, make) {
    if (!this.#made.has(name)) this.#made.set(name, make());
    return this.#made.get(name);
  }
}
