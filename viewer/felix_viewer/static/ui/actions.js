// Sends a person's commands, each once however often its button is pressed, and keeps what they have typed.

import { orRefusal, Refusal } from "../model/source.js";
import { toast } from "./toast.js";

/**
 * @typedef {object} Action
 * @property {string} key Names what is acted on, in whichever panel.
 * @property {string} run
 * @property {string} command
 * @property {object} args
 * @property {string} done What to say then.
 * @property {boolean} [repeatable]
 */

const DRAFT = "felix.draft ";

export class Actions {
  /** @type {Set<string>} Those under way, and those that are done but may not be on the page yet. */
  #taken = new Set();
  /** @type {Map<string, string>} */
  #problems = new Map();
  /** @type {Map<string, string>} */
  #drafts = new Map();
  #source;
  #changed;

  /**
   * @param {import("../model/source.js").Source} source
   * @param {(run?: string) => void} changed Is given the run if a command has just changed it.
   */
  constructor(source, changed) {
    this.#source = source;
    this.#changed = changed;
  }

  /** @param {string} key */
  isTaken(key) {
    return this.#taken.has(key);
  }

  /** @param {string} key */
  problem(key) {
    return this.#problems.get(key);
  }

  /** @param {Action} action */
  async take({ key, run, command, args, done, repeatable }) {
    if (this.#taken.has(key)) return;
    const sent = this.draft(key);
    this.#taken.add(key);
    this.#problems.delete(key);
    this.#changed();
    const answer = await orRefusal(this.#source.command(command, args, run));
    if (answer instanceof Refusal || repeatable) this.#taken.delete(key);
    if (answer instanceof Refusal) return this.refuse(key, answer);
    if (this.draft(key) === sent) this.keep(key, "");
    toast(done);
    this.#changed(run);
  }

  /**
   * @param {string} key
   * @param {Refusal} refusal
   */
  refuse(key, { code, message }) {
    // After a conflict the form is about to go, and an outage passes.
    if (code === "conflict" || code === "unsent") toast(message);
    if (code !== "unsent") this.#problems.set(key, message);
    this.#changed();
  }

  /** @param {string} key */
  draft(key, initial = "") {
    return this.#drafts.get(key) ?? withStorage(() => sessionStorage.getItem(DRAFT + key)) ?? initial;
  }

  /**
   * A link to another run loads the page again, so a draft is also stored.
   * @param {string} key
   * @param {string} text
   */
  keep(key, text) {
    this.#drafts.set(key, text);
    withStorage(() => (text ? sessionStorage.setItem(DRAFT + key, text) : sessionStorage.removeItem(DRAFT + key)));
  }
}

/**
 * @template Value
 * @param {() => Value} use
 */
function withStorage(use) {
  try {
    return use();
  } catch {
    // The browser blocks storage, or it is full.
    return undefined;
  }
}
