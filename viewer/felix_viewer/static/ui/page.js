// What the views share: the player, where the reader is, and whatever they have had to fetch.

import { topicAt } from "../model/conversation.js";
import { orRefusal, Refusal } from "../model/source.js";
import { Texts } from "../model/texts.js";
import { Actions } from "./actions.js";
import { Choices } from "./choices.js";

/** @typedef {{type: "task" | "agent" | "entry" | "record" | "change", id: string}} Selection */
/** @typedef {import("../model/outline.js").LogRecord} LogRecord */
/** @typedef {import("../model/conversation.js").Topic} Topic */
/** @typedef {Pick<Page, "selection" | "trail" | "view" | "topic" | "tab" | "injection">} Place */

const TRAIL_KEPT = 30;

export class Page {
  /** @type {Selection | null} */
  selection = null;
  /** @type {Selection[]} The details that led to this one, to which its Back returns. */
  trail = [];
  /** @type {"stage" | "graph" | "changes" | "needs"} */
  view = "stage";
  /** @type {Topic | null} The conversation that lies over the view. */
  topic = null;
  tab = "tasks";
  /** @type {string | null} The agent whose refused attempts are shown, or "" for the one refused last. */
  injection = null;
  /** How far each part of the detail is unfolded, and which versions are compared. */
  choices = new Choices(() => this.update());
  /** Whether the next frame has to render. */
  stale = true;
  /** False while the focus is only where a click left it, in which case Space and the arrows belong to the player. */
  byKeyboard = true;
  /** Makes a move one step in the browser's history. @type {(move: () => void) => void} */
  step = (move) => move();

  /** @type {Set<number>} */
  #missing = new Set();
  #fetching = false;

  /**
   * @param {import("../model/player.js").Player} player
   * @param {import("../model/needs.js").Needs} [needs] An export has none, since nothing in it waits any more.
   */
  constructor(player, needs) {
    this.player = player;
    this.needs = needs;
    this.texts = new Texts(player.source, () => this.update());
    this.actions = new Actions(player.source, (run) => {
      this.update();
      if (run) needs?.look(run);
      if (run && run === this.run) player.goLive();
    });
    for (const each of [player, needs]) each?.addEventListener("change", () => this.update());
  }

  /** The run's name now, which an import or a fork may have changed since the playhead. */
  get run() {
    return this.player.viewer.run ?? this.player.runState.run;
  }

  get createdMs() {
    return this.player.outline.time[1];
  }

  /** The conversation on display. A model call is only ever shown in its own. */
  get conversation() {
    const [{ outline }, offset] = [this.player, this.selection?.type === "record" ? Number(this.selection.id) : 0];
    return outline.kindAt(offset) === "model_call" ? topicAt(outline, offset) : this.topic;
  }

  /** @param {Partial<Page>} [changes] */
  update(changes) {
    Object.assign(this, changes, { stale: true });
  }

  /** @param {Partial<Place>} place */
  arrive(place) {
    const afresh = "selection" in place || "injection" in place;
    this.update({ ...(afresh && { trail: [], choices: new Choices(() => this.update()) }), ...place });
  }

  /**
   * A move that the browser's Back undoes.
   * @param {Partial<Place>} place
   * @param {number} [offset]
   */
  go(place, offset) {
    this.step(() => {
      this.arrive(place);
      if (offset !== undefined) this.player.seek(offset);
    });
  }

  /** @param {Selection | null} selection */
  select(selection) {
    const [from, trail] = [this.selection, this.trail];
    if (from?.type === selection?.type && from?.id === selection?.id) return;
    this.go({ selection, trail: from && selection ? [...trail, from].slice(-TRAIL_KEPT) : [] });
  }

  back() {
    this.go({ selection: this.trail.at(-1) ?? null, trail: this.trail.slice(0, -1) });
  }

  /** Closes the conversation, and with it a call that would keep it open. @param {Page["view"]} view */
  show(view) {
    const wide = view === "needs" || view === "changes";
    const closes = wide || this.conversation !== this.topic;
    this.go({ view, topic: null, ...(closes && { selection: null }), ...(wide && { injection: null }) });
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

  /**
   * The last record of these kinds about a task, up to the playhead.
   * @param {string} task
   * @param {string[]} kinds
   */
  latest(task, ...kinds) {
    return this.record(this.player.outline.find({ task, kinds }, { from: this.player.offset, limit: 1 })[0]);
  }

  /** Call after rendering. One request at a time, so that scrubbing never builds a backlog. */
  async fetchMissing() {
    const offsets = [...this.#missing];
    this.#missing.clear();
    this.texts.sweep();
    if (this.#fetching || !offsets.length) return;
    this.#fetching = true;
    // After a refusal nothing more is asked for, or every frame would ask again.
    if ((await orRefusal(this.player.records(offsets))) instanceof Refusal) return;
    this.#fetching = false;
    this.update();
  }
}
