// The large panel: the sentence that says what just happened, and under it the stage or what takes its place.

import { isBacklog } from "./backlog.js";
import { changesSheet, revealSelected } from "./changes.js";
import { Choices } from "./choices.js";
import { ConversationView } from "./conversation.js";
import { byId, h, render } from "./dom.js";
import { counted, number } from "./format.js";
import { NeedsView } from "./needs.js";
import { glyph } from "./parts.js";
import { sentence, toneOf } from "./sentences.js";

/** While the run moves, a record keeps the sentence for this long against lesser ones, so that it can be read. */
const HOLD_MS = 950;
const HOLD_RECORDS = 200;
/** @type {Record<string, number>} */
const RANKS = { plain: 0, work: 1, done: 1, message: 2, trouble: 3, refusal: 5 };
/** What follows from the loss of an agent is trouble too, but the loss is the news. */
const LOSS_RANK = 4;
/** They only keep up what an earlier record began. */
const UPKEEP = new Set(["task_extended", "artifact_stored", "mail_read"]);
const ZOOM_STEP = 2;

export class Scene {
  #offset = 0;
  #page;
  #viewport;
  #conversation;
  #needs;
  /** @type {import("./page.js").Selection | null} */
  #revealed = null;
  #columns = new Choices(() => this.#page.update());

  /**
   * @param {import("./page.js").Page} page
   * @param {import("../canvas/viewport.js").Viewport} viewport
   */
  constructor(page, viewport) {
    this.#page = page;
    this.#viewport = viewport;
    this.#conversation = new ConversationView(page);
    this.#needs = page.needs && new NeedsView(page.needs, page, () => page.update());
    byId("sentence").onclick = () => page.select({ type: "record", id: `${this.#offset}` });
    for (const view of /** @type {const} */ (["stage", "graph", "changes"]))
      byId(`show-${view}`).onclick = () => page.show(view);
    byId("needs").onclick = () => page.show(page.view === "needs" && !page.conversation ? "stage" : "needs");
    byId("zoom-in").onclick = () => viewport.scale(ZOOM_STEP);
    byId("zoom-out").onclick = () => viewport.scale(1 / ZOOM_STEP);
    byId("zoom-fit").onclick = () => viewport.scale(0);
  }

  /** Call on every frame, since a hold can end with no new record. */
  tick() {
    const offset = this.#headline();
    if (offset !== this.#offset) this.#page.update();
    this.#offset = offset;
    const fitted = this.#viewport.zoom === 1;
    for (const id of ["zoom-out", "zoom-fit"]) byId(id).toggleAttribute("disabled", fitted);
  }

  render() {
    const page = this.#page;
    const { conversation, player } = page;
    const { outline, runState } = player;
    const view = conversation ? "conversation" : page.view;
    const record = page.record(this.#offset);
    if (runState.ended && player.mode === "live") render(byId("sentence"), summary(runState));
    else if (record) {
      const tone = toneOf(outline.kindAt(record.offset));
      render(byId("sentence"), glyph(tone), h("span.said", {}, sentence(record, outline)));
    }
    // A screen reader hears each step, but not a running commentary.
    byId("sentence").ariaLive = player.mode === "paused" ? "polite" : "off";
    for (const each of ["stage", "graph", "changes"]) byId(`show-${each}`).ariaPressed = `${view === each}`;
    byId("needs").ariaPressed = `${view === "needs"}`;
    byId("show-changes").hidden = !isBacklog(page);
    const alone = (view === "needs" || view === "changes") && !page.selection && page.injection === null;
    Object.assign(byId("run").dataset, { view, side: alone ? "none" : (page.selection?.type ?? "tabs") });
    page.needs?.want(view === "needs");
    this.#conversation.render(conversation);
    render(
      byId("sheet"),
      view === "changes" && changesSheet(page, this.#columns),
      view === "needs" && this.#needs?.sheet(page.run),
    );
    if (page.selection !== this.#revealed && revealSelected()) this.#revealed = page.selection;
    const deserted = outline.agents.list.length <= 2 && !runState.ended && player.connection.state !== "offline";
    const command = h("code", {}, `agents-tool agent add ${page.run} NAME --role worker`);
    byId("stage-empty").hidden = !deserted || view !== "stage";
    render(byId("stage-empty"), deserted && ["No agents yet. Add one with ", command]);
  }

  #headline() {
    const { outline, runState, offset, mode, beat } = this.#page.player;
    if (mode === "paused" || runState.ended) return offset;
    const rank = (/** @type {number} */ at) =>
      outline.kindAt(at) === "agent_lost" ? LOSS_RANK : RANKS[toneOf(outline.kindAt(at))];
    const oldest = Math.max(offset - HOLD_RECORDS, 1);
    let last = offset;
    while (last > oldest && UPKEEP.has(outline.kindAt(last))) last--;
    // What happened in one instant is told by its weightiest record, for as long as nothing else happens.
    const holds = (/** @type {number} */ at) =>
      beat - outline.beat[at] < HOLD_MS || outline.time[at] === outline.time[last];
    let best = last;
    for (let at = last - 1; at >= oldest && holds(at); at--) if (rank(at) > rank(best)) best = at;
    return best;
  }
}

/** @param {import("../model/run_state.js").RunState} runState */
function summary({ counts, taskCount }) {
  const done = h("b", {}, `${number(counts.done)} of ${counted(taskCount, "task")}`);
  const { dead, cancelled, blocked } = counts;
  const rest = Object.entries({ dead, blocked, unfinished: counts.ready + counts.claimed, cancelled });
  const told = rest.flatMap(([status, count]) => (count ? `${number(count)} ${status}` : []));
  const others = told.map((words, at) => `${at === told.length - 1 ? " and" : ","} ${words}`);
  const fellShort = counts.done + cancelled < taskCount || (taskCount > 0 && !counts.done);
  const tone = fellShort ? "trouble" : counts.done && !cancelled ? "done" : "plain";
  const hint = h("span.muted", {}, " Press play to watch it again.");
  return [glyph(tone), h("span.said", {}, "The run ended with ", done, " done", others, ".", hint)];
}
