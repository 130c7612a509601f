// What the views share: the player, what is selected, and whatever they have had to fetch.

import { Refusal } from "../model/source.js";
import { byId } from "./dom.js";

/** @typedef {{type: "task" | "agent" | "entry" | "record", id: string}} Selection */
/** @typedef {import("../model/outline.js").LogRecord} LogRecord */

const TEXTS_KEPT = 8;
const TOAST_MS = 4000;

export class Page {
  /** @type {Selection | null} */
  selection = null;
  graph = false;
  tab = "tasks";
  /** @type {string | null} The agent whose refused attempts are shown, or "" for the one refused last. */
  injection = null;
  /** @type {Map<string, number>} How far each part of the detail is unfolded, and which versions are compared. */
  choices = new Map();
  /** Whether the next frame has to render. */
  stale = true;
  /** False while the focus is only where a click left it, in which case Space and the arrows belong to the player. */
  byKeyboard = true;

  /** @type {Set<number>} */
  #missing = new Set();
  #fetching = false;
  /** @type {Map<string, string | Refusal | undefined>} */
  #texts = new Map();
  #toastTimer = 0;

  /** @param {import("../model/player.js").Player} player */
  constructor(player) {
    this.player = player;
    player.addEventListener("change", () => this.update());
  }

  /** @param {Partial<Page>} [changes] */
  update(changes) {
    Object.assign(this, changes, { stale: true });
  }

  /** @param {Selection | null} selection */
  select(selection) {
    this.update({ selection, choices: new Map() });
  }

  /**
   * @param {string} name
   * @param {number} value
   */
  choose(name, value) {
    this.choices.set(name, value);
    this.update();
  }

  /** Whether the token may do this to the run as it is now. @param {string} action */
  may(action) {
    const { viewer, outline } = this.player;
    return viewer.actions.includes(action) && !outline.kinds.numbers.has("run_ended");
  }

  /** A record if it is at hand. If not, the page renders again once it is. @param {number | undefined} offset */
  record(offset) {
    if (!offset) return undefined;
    const record = this.player.peek(offset);
    if (!record && offset <= this.player.outline.head) this.#missing.add(offset);
    return record;
  }

  /** Call after rendering. One request at a time, so that scrubbing never builds a backlog. */
  async fetchMissing() {
    const offsets = [...this.#missing];
    this.#missing.clear();
    if (this.#fetching || !offsets.length) return;
    this.#fetching = true;
    // After a refusal nothing more is asked for, or every frame would ask again.
    if ((await orRefusal(this.player.records(offsets))) instanceof Refusal) return;
    this.#fetching = false;
    this.update();
  }

  /** An artifact's text, or why there is none, or nothing while it loads. @param {string} ref */
  artifact(ref) {
    if (this.#texts.has(ref)) return this.#texts.get(ref);
    this.#texts.set(ref, undefined);
    for (const old of [...this.#texts.keys()].slice(0, -TEXTS_KEPT)) this.#texts.delete(old);
    orRefusal(this.player.source.artifact(ref)).then((text) => {
      this.#texts.set(ref, text);
      this.update();
    });
    return undefined;
  }

  /** @param {string} text */
  toast(text) {
    byId("toast").textContent = text;
    clearTimeout(this.#toastTimer);
    this.#toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
  }
}

/**
 * @template Answer
 * @param {Promise<Answer>} request
 * @returns {Promise<Answer | Refusal>}
 */
export async function orRefusal(request) {
  try {
    return await request;
  } catch (error) {
    if (error instanceof Refusal) return error;
    throw error;
  }
}
