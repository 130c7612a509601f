// A run that is held in the page itself, as in an HTML export.

import { BLOCK_RECORDS } from "./archive.js";
import { RunState } from "./run_state.js";
import { Refusal } from "./source.js";

/** @typedef {import("./source.js").Source} Source */
/** @typedef {{records: import("./outline.js").LogRecord[], artifacts: Record<string, string>}} EmbeddedRun */

const SEARCH_HITS = 100;
const SNAPSHOTS = 100;

/** @implements {Source} */
export class EmbeddedSource {
  /** @type {import("./run_state.js").Snapshot[]} */
  #snapshots = [];
  #run;
  #matcher;

  /**
   * @param {EmbeddedRun} run
   * @param {(text: string, run: EmbeddedRun) => (record: EmbeddedRun["records"][0]) => boolean} matcher For a search.
   */
  constructor(run, matcher) {
    this.#matcher = matcher;
    this.#run = run;
  }

  /** @type {Source["open"]} */
  async open(outline, listener) {
    const runState = new RunState(outline);
    const spacing = BLOCK_RECORDS * Math.ceil(this.#run.records.length / BLOCK_RECORDS / SNAPSHOTS);
    for (const record of this.#run.records) {
      if (runState.offset % spacing === 0) this.#snapshots.unshift(runState.snapshot());
      outline.add(record);
      runState.fold(record);
    }
    listener.connection({ state: "offline" });
    return { name: "", actions: [], run: runState.run };
  }

  /** @type {Source["range"]} */
  async range(first, last) {
    return this.#run.records.slice(first - 1, last);
  }

  /** @type {Source["pick"]} */
  async pick(offsets) {
    return offsets.map((offset) => this.#run.records[offset - 1]);
  }

  /** @type {Source["snapshot"]} */
  async snapshot(offset) {
    return /** @type {import("./run_state.js").Snapshot} */ (this.#snapshots.find((each) => each.offset <= offset));
  }

  /** @type {Source["search"]} */
  async search(text, from, to) {
    const fits = this.#matcher(text, this.#run);
    const offsets = [];
    let next = from;
    for (; next >= to && offsets.length < SEARCH_HITS; next--)
      if (fits(this.#run.records[next - 1])) offsets.push(next);
    return { offsets, next: next >= to ? next : 0 };
  }

  /** @type {Source["artifact"]} */
  async artifact(ref) {
    if (!Object.hasOwn(this.#run.artifacts, ref))
      throw new Refusal("not_found", "This export does not hold that text.");
    return this.#run.artifacts[ref];
  }

  /** @type {Source["command"]} */
  async command() {
    throw new Refusal("offline", "This is an export. It cannot change the run.");
  }

  close() {}
}
