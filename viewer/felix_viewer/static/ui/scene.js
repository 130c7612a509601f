// What surrounds the stage: the sentence that says what just happened, and the switch to the graph.

import { byId, h, render } from "./dom.js";
import { counted, number } from "./format.js";
import { glyph } from "./parts.js";
import { sentence, toneOf } from "./sentences.js";

/** While the run moves, a record keeps the sentence for this long against lesser ones, so that it can be read. */
const HOLD_MS = 950;
const HOLD_RECORDS = 200;
/** @type {Record<string, number>} */
const RANKS = { plain: 0, work: 1, done: 1, message: 2, trouble: 3, refusal: 4 };

export class Scene {
  #offset = 0;
  #page;

  /** @param {import("./page.js").Page} page */
  constructor(page) {
    this.#page = page;
    byId("sentence").onclick = () => page.select({ type: "record", id: `${this.#offset}` });
    byId("show-stage").onclick = () => page.update({ graph: false });
    byId("show-graph").onclick = () => page.update({ graph: true });
  }

  /** Call on every frame, since a hold can end with no new record. */
  tick() {
    const offset = this.#headline();
    if (offset !== this.#offset) this.#page.update();
    this.#offset = offset;
  }

  render() {
    const { graph, player } = this.#page;
    const { outline, runState } = player;
    const record = this.#page.record(this.#offset);
    if (runState.ended && player.mode === "live") render(byId("sentence"), summary(runState));
    else if (record) {
      const tone = toneOf(outline.kindAt(record.offset));
      render(byId("sentence"), glyph(tone), h("span.said", {}, sentence(record, outline)));
    }
    // A screen reader hears each step, but not a running commentary.
    byId("sentence").ariaLive = player.mode === "paused" ? "polite" : "off";
    byId("show-stage").ariaPressed = `${!graph}`;
    byId("show-graph").ariaPressed = `${graph}`;
    const deserted = outline.agents.list.length <= 2 && !runState.ended && player.connection.state !== "offline";
    const command = h("code", {}, `agents-tool agent add ${runState.run} NAME --role worker`);
    byId("stage-empty").hidden = !deserted;
    render(byId("stage-empty"), deserted && ["No agents yet. Add one with ", command]);
  }

  #headline() {
    const { outline, runState, offset, mode, beat } = this.#page.player;
    if (mode === "paused" || runState.ended) return offset;
    const rank = (/** @type {number} */ at) => RANKS[toneOf(outline.kindAt(at))];
    let best = offset;
    for (let at = offset - 1; at > Math.max(offset - HOLD_RECORDS, 0) && beat - outline.beat[at] < HOLD_MS; at--) {
      if (rank(at) > rank(best)) best = at;
    }
    return best;
  }
}

/** @param {import("../model/run_state.js").RunState} runState */
function summary({ counts, taskCount }) {
  const done = h("b", {}, `${number(counts.done)} of ${counted(taskCount, "task")}`);
  const dead = counts.dead > 0 && ` and ${number(counts.dead)} dead`;
  const hint = h("span.muted", {}, " Press play to watch it again.");
  return [glyph("done"), h("span.said", {}, "The run ended with ", done, " done", dead, ".", hint)];
}
