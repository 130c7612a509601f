// The playhead. All that the page draws is a function of `runState`, `outline` and `beat`.

import { Archive } from "./archive.js";
import { LONGEST_PAUSE_MS, Outline, REFUSALS, TROUBLE } from "./outline.js";
import { RunState } from "./run_state.js";
import { Refusal } from "./source.js";

/** @typedef {import("./outline.js").LogRecord} LogRecord */

/** This many records up to the playhead are always at hand for `recent`. */
const RECENT_RECORDS = 300;
/** Further than this, a snapshot is quicker than folding forward. */
const FOLD_AHEAD_RECORDS = 2000;

/** Fires `change` whenever the run's state, the outline, the mode or the connection has changed. */
export class Player extends EventTarget {
  outline = new Outline();
  /** Folded in place while going forward, and replaced by a seek. Its offset is 0 until the run has loaded. */
  runState = new RunState(this.outline);
  /** @type {"live" | "playing" | "paused"} */
  mode = "live";
  speed = 1;
  /** @type {import("./source.js").Connection} */
  connection = { state: "connecting" };
  /** @type {import("./source.js").Viewer} */
  viewer = { name: "", actions: [] };
  /** Where the playhead is on `outline.beat`. `tick` moves it between records too, for what is in motion. */
  beat = 0;
  /** @type {number | undefined} Where a seek will go once the broker is back, since that moment is not at hand. */
  postponed;

  #archive;
  #wanted = 0;
  /** @type {Promise<void> | undefined} */
  #moving;
  /** @type {(() => void) | undefined} Stops waiting for the records of a seek. */
  #interrupt;
  /** @type {number | undefined} */
  #tickedMs;

  /** @param {import("./source.js").Source} source Its `search`, `artifact` and `command` are for the page to call. */
  constructor(source) {
    super();
    this.source = source;
    this.#archive = new Archive(source);
  }

  get offset() {
    return this.runState.offset;
  }

  /** Where the playhead is on its way to. */
  get wanted() {
    return this.postponed ?? this.#wanted;
  }

  /** Loads the run, and shows `offset` or else goes live. A refusal shows in `connection`. @param {number} [offset] */
  async open(offset) {
    try {
      this.viewer = await this.source.open(this.outline, {
        connection: (connection) => this.#connected(connection),
        records: (records) => this.#receive(records),
      });
    } catch (error) {
      return this.#refused(error);
    }
    await (offset === undefined ? this.goLive() : this.seek(offset));
  }

  /** Pauses there. Of many quick seeks only the latest is carried out. @param {number} offset */
  seek(offset) {
    this.#update({ mode: "paused" });
    return this.#goTo(offset);
  }

  /** @param {number} records Negative to go back. */
  step(records) {
    return this.seek(this.#wanted + records);
  }

  /** The offset of the next or previous trouble or refusal, if there is one. @param {1 | -1} step */
  nextTrouble(step, from = this.#wanted + step) {
    return this.outline.find({ kinds: [...TROUBLE, ...REFUSALS] }, { from, step, limit: 1 }).at(0);
  }

  /** Goes there, and says whether there was one. @param {1 | -1} step */
  async seekTrouble(step) {
    const offset = this.nextTrouble(step);
    if (offset) await this.seek(offset);
    return Boolean(offset);
  }

  goLive() {
    this.#update({ mode: "live" });
    return this.#goTo(this.outline.head);
  }

  /** Plays on from the playhead, or from the start if that is at the end of a run which has ended. */
  async play() {
    if (this.#wanted === this.outline.head && (this.runState.ended || this.connection.state === "offline"))
      await this.seek(1);
    this.#update({ mode: "playing" });
  }

  pause() {
    return this.seek(this.#wanted);
  }

  /** @param {number} speed */
  setSpeed(speed) {
    this.#update({ speed });
  }

  /** Call on every animation frame. @param {number} nowMs */
  tick(nowMs) {
    const elapsedMs = Math.min(nowMs - (this.#tickedMs ?? nowMs), LONGEST_PAUSE_MS);
    const { beat, head } = this.outline;
    this.#tickedMs = nowMs;
    if (this.mode === "paused" || this.#moving || this.postponed || !this.offset) return;
    this.beat = Math.min(
      this.beat + elapsedMs * (this.mode === "live" ? 1 : this.speed),
      beat[head] + LONGEST_PAUSE_MS,
    );
    if (this.mode === "live") return;
    const offset = this.outline.offsetAtBeat(this.beat);
    if (offset > this.offset) this.#goTo(offset);
    else if (offset === head) this.#update({ mode: "live" });
  }

  /** The latest records up to the playhead, oldest first. @param {number} count */
  recent(count = RECENT_RECORDS) {
    const records = [];
    for (let at = Math.max(this.offset - count + 1, 1); at <= this.offset; at++) records.push(this.#archive.peek(at));
    return records.filter((record) => record !== undefined);
  }

  /** A record, if it happens to be at hand. @param {number} offset */
  peek(offset) {
    return this.#archive.peek(offset);
  }

  /** Whole records, in the order asked. @param {number[]} offsets */
  records(offsets) {
    return this.#archive.pick(offsets.filter((offset) => offset >= 1 && offset <= this.outline.head));
  }

  /** @param {import("./source.js").Connection} connection */
  #connected(connection) {
    this.#update({ connection });
    if (connection.state === "down") this.#interrupt?.();
    else if (connection.state === "open" && this.postponed)
      this.#goTo(this.mode === "live" ? this.outline.head : this.postponed);
  }

  /** @param {LogRecord[]} records */
  #receive(records) {
    for (const record of records) {
      this.outline.add(record);
      this.#archive.add(record);
    }
    if (this.mode === "live" && this.#wanted) this.#goTo(this.outline.head);
    else this.#update({});
  }

  /** @param {number} offset */
  #goTo(offset) {
    this.#wanted = Math.max(1, Math.min(Math.floor(offset) || 1, this.outline.head));
    this.postponed = undefined;
    this.#moving ??= this.#move();
    return this.#moving;
  }

  async #move() {
    try {
      do await this.#show(this.#wanted);
      while (this.offset !== this.#wanted);
    } catch (error) {
      this.#refused(error);
    } finally {
      this.#moving = undefined;
    }
  }

  /** @param {number} offset */
  async #show(offset) {
    const near = this.offset <= offset && offset - this.offset <= FOLD_AHEAD_RECORDS;
    const firstRecent = Math.max(offset - RECENT_RECORDS + 1, 1);
    if (this.connection.state === "down") {
      const from = near ? this.offset : this.#archive.peekSnapshot(offset);
      if (from === undefined || !this.#archive.holds(Math.min(from + 1, firstRecent), offset)) {
        this.#wanted = this.offset;
        return this.#update({ postponed: offset });
      }
    }
    /** @type {[RunState, LogRecord[]] | undefined} */
    const loaded = await new Promise((resolve, reject) => {
      this.#interrupt = () => resolve(undefined);
      this.#load(firstRecent, offset, near).then(resolve, reject);
    });
    if (!loaded) return;
    const [runState, records] = loaded;
    for (const record of records) runState.fold(record);
    const beat = this.outline.beat[offset];
    this.outline.editTo(offset);
    this.#update({ runState, beat: this.mode === "playing" ? Math.max(this.beat, beat) : beat });
  }

  /**
   * A state, and the records that bring it to an offset.
   * @param {number} firstRecent
   * @param {number} offset
   * @param {boolean} near Whether to go on from the state on display.
   * @returns {Promise<[RunState, LogRecord[]]>}
   */
  async #load(firstRecent, offset, near) {
    const shown = this.runState;
    const recent = this.#archive.range(firstRecent, offset);
    const [snapshot] = await Promise.all([near ? undefined : this.#archive.snapshot(offset), recent]);
    const runState = near ? shown : new RunState(this.outline, snapshot);
    return [runState, await this.#archive.range(runState.offset + 1, offset)];
  }

  /** @param {unknown} error */
  #refused(error) {
    if (!(error instanceof Refusal)) throw error;
    this.#update({ connection: { state: "refused", refusal: error } });
  }

  /** @param {Partial<Player>} changes */
  #update(changes) {
    Object.assign(this, changes);
    this.dispatchEvent(new Event("change"));
  }
}
