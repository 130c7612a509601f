// A task's whole exchange, up to the playhead.

import { Conversation } from "../model/conversation.js";
import { attachmentOf } from "./attachment.js";
import { Choices } from "./choices.js";
import { byId, h, render } from "./dom.js";
import { counted } from "./format.js";
import { spentWords } from "./gauges.js";
import { button, empty, link } from "./parts.js";
import { callUnderWay, knownOf, turnContent } from "./turns.js";

/** @typedef {import("../model/conversation.js").Entry} Entry */
/** @typedef {import("../model/conversation.js").Topic} Topic */
/** @typedef {import("./dom.js").Shape} Shape */

/** @type {WeakMap<import("./page.js").Page, {key: string, conversation: Conversation}[]>} */
const OPENED = new WeakMap();
const CONVERSATIONS_KEPT = 8;
const ENTRIES_SHOWN = 2000;
const CALLS_UNDER_WAY = 10;
const NEAR_THE_END_PX = 40;
const ABOVE_THE_FOCUS_PX = 8;

/**
 * Those that were read lately are kept.
 * @param {import("./page.js").Page} page
 * @param {Topic} topic
 */
export function conversationOf(page, topic) {
  const [key, opened] = [JSON.stringify(topic), OPENED.get(page) ?? []];
  const found = opened.find((each) => each.key === key) ?? {
    key,
    conversation: new Conversation(page.player, topic, () => page.update()),
  };
  OPENED.set(page, [found, ...opened.filter((each) => each !== found)].slice(0, CONVERSATIONS_KEPT));
  return found.conversation;
}

export class ConversationView {
  /** @type {Conversation | undefined} */
  #shown;
  /** @type {WeakMap<Entry, {choices: Choices, state?: string, shape?: Shape}>} A turn is built again only if it changed. */
  #turns = new WeakMap();
  #limit = ENTRIES_SHOWN;
  /** @type {"end" | "focus" | undefined} What stays in view as more comes, until the reader scrolls away. */
  #pinned;
  /** @type {{offset: number, focus: number} | undefined} What the reader was last taken to. */
  #aimed;
  #page;

  /** @param {import("./page.js").Page} page */
  constructor(page) {
    this.#page = page;
    const scroller = byId("turns");
    let top = 0;
    scroller.onscroll = () => {
      const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_THE_END_PX;
      if (this.#pinned !== "focus" && (atEnd || scroller.scrollTop < top)) this.#pinned = atEnd ? "end" : undefined;
      top = scroller.scrollTop;
    };
    for (const type of ["wheel", "pointerdown", "keydown"]) {
      scroller.addEventListener(type, () => this.#pinned === "focus" && this.#pin(undefined), { passive: true });
    }
    // A turn has its true height only once it has been in view.
    const sizes = new ResizeObserver(() => this.#pin(this.#pinned));
    for (const id of ["turns", "turn-list"]) sizes.observe(byId(id));
  }

  /** @param {Topic | null} topic */
  render(topic) {
    const page = this.#page;
    const conversation = topic ? conversationOf(page, topic) : undefined;
    if (conversation !== this.#shown) {
      [this.#shown, this.#limit, this.#aimed, this.#pinned] = [conversation, ENTRIES_SHOWN, undefined, undefined];
      // On a phone, the detail from which it was opened is further down the page.
      if (conversation) byId("scene").scrollIntoView({ block: "nearest" });
    }
    if (!topic || !conversation) {
      for (const id of ["conversation-bar", "turn-list"]) render(byId(id));
      return;
    }
    const { offset } = page.player;
    const loaded = conversation.reach(offset);
    const entries = conversation.entries.filter((entry) => entry.offset <= offset);
    const focus = this.#focusIn(entries);
    const first = Math.max(0, Math.min(entries.length - this.#limit, focus < 0 ? Infinity : focus));
    const earlier = button(`Show earlier (${counted(first, "more part")})`, () => {
      this.#limit += ENTRIES_SHOWN;
      page.update();
    });
    const replies = entries.filter(({ role, record }) => role === "assistant" && record).length;
    const underWay = [...page.player.runState.reservations.values()].filter(
      ({ task, agent, estimate }) =>
        !estimate && ("task" in topic ? task === topic.task : !task && agent === topic.agent),
    );
    const called = underWay.length > 0 || entries.some(({ role, record }) => role !== "event" || record?.estimate);
    render(byId("conversation-bar"), this.#bar(topic, replies, loaded || this.#aimed !== undefined));
    render(
      byId("turn-list"),
      first > 0 && earlier,
      entries.slice(first).map((entry, at) => this.#turn(entry, first + at, first + at === focus)),
      underWay.slice(0, CALLS_UNDER_WAY).map((each) => callUnderWay(page, each)),
      loaded && !called && this.#nothing(topic),
    );
    byId("turns").ariaBusy = `${!loaded}`;
    if (loaded) this.#aim(topic, focus);
  }

  /** The entry that holds the selected record. @param {Entry[]} entries */
  #focusIn(entries) {
    const { selection } = this.#page;
    const wanted = selection?.type === "record" && Number(selection.id);
    if (!wanted) return -1;
    return entries.findIndex(
      ({ record, uses }) => record?.offset === wanted || uses.some(({ result }) => result?.record?.offset === wanted),
    );
  }

  /**
   * @param {Entry} entry
   * @param {number} key
   * @param {boolean} focused
   */
  #turn(entry, key, focused) {
    const page = this.#page;
    const turn = this.#turns.get(entry) ?? {
      choices: new Choices(() => {
        this.#pinned = undefined;
        page.update();
      }),
    };
    this.#turns.set(entry, turn);
    const files = entry.uses.map(({ result }) => result?.record && attachmentOf(page, result.record)?.children.length);
    const state = `${knownOf(entry, page.player.offset)} ${turn.choices.version} ${focused} ${files}`;
    if (state !== turn.state) {
      const props = { key, "aria-current": focused && "true" };
      Object.assign(turn, {
        state,
        shape: h(`section.turn.${entry.role}`, props, turnContent(page, turn.choices, entry)),
      });
    }
    return turn.shape;
  }

  /**
   * Opens at the call that was asked for, or else where the work is, and goes wherever the playhead is put.
   * @param {Topic} topic
   * @param {number} focus
   */
  #aim(topic, focus) {
    const { offset, mode, runState } = this.#page.player;
    const before = this.#aimed;
    this.#aimed = { offset, focus };
    if (focus >= 0 && focus !== before?.focus) {
      const [own, frame] = [focusedTurn(), byId("turns")].map((each) => each?.getBoundingClientRect());
      this.#pin(before && own && frame && own.bottom > frame.top && own.top < frame.bottom ? undefined : "focus");
    } else if (!before && mode === "live" && "task" in topic && runState.status(topic.task) !== "claimed") {
      byId("turns").scrollTo(0, 0);
    } else if (!before || (mode !== "live" && offset !== before.offset)) this.#pin("end");
  }

  /** @param {"end" | "focus" | undefined} part */
  #pin(part) {
    const [scroller, turn] = [byId("turns"), part === "focus" && focusedTurn()];
    this.#pinned = part;
    if (part === "end") scroller.scrollTo(0, scroller.scrollHeight);
    else if (turn) scroller.scrollTo(0, turn.offsetTop - ABOVE_THE_FOCUS_PX);
  }

  /**
   * @param {Topic} topic
   * @param {number} replies
   * @param {boolean} loaded
   */
  #bar(topic, replies, loaded) {
    const page = this.#page;
    const spent = "task" in topic && spentWords(page.player.runState.budgets.get(`task/${topic.task}`));
    const about =
      "task" in topic ? link(page, "task", topic.task) : [link(page, "agent", topic.agent), ", outside any task"];
    return [
      h("h2.clip", {}, about),
      h("span.muted", {}, [loaded ? counted(replies, "turn") : "Loading…", spent].filter(Boolean).join(" · ")),
      button("Close", () => page.show(page.view)),
    ];
  }

  /** @param {Topic} topic */
  #nothing(topic) {
    const { outline, offset } = this.#page.player;
    if ("task" in topic && !outline.task(topic.task))
      return empty("No such task", `This run has no task ${topic.task}.`);
    const [next] = outline.find({ ...topic, kinds: ["model_call"] }, { from: offset + 1, step: 1, limit: 1 });
    if (next)
      return empty(
        "No call by this point in the run",
        button("Go to the first", () => this.#page.go({}, next)),
      );
    return empty(
      "No call to a model or a tool",
      "A model agent's calls show here, and a host's that go through the proxy.",
    );
  }
}

/** @returns {HTMLElement | null} */
function focusedTurn() {
  return byId("turn-list").querySelector(":scope > [aria-current]");
}
