// The injection filter: one agent's refused attempts, beside what it had been reading when it made them.

import { Attempts } from "../model/attempts.js";
import { conversationOf } from "./conversation.js";
import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { gist, spelled } from "./json_text.js";
import { button, empty, glyph, link, menu, mono, part } from "./parts.js";
import { sentence } from "./sentences.js";
import { textBlock } from "./texts.js";

/** @typedef {import("../model/attempts.js").Attempt} Attempt */
/** @typedef {import("../model/conversation.js").Use & {result: import("../model/conversation.js").Result}} Read */

const PAGE_ATTEMPTS = 20;
/** More would hold more conversations than the page keeps. */
const EPISODES_SHOWN = 6;
const READS_SHOWN = 3;
const PASSAGE_CHARS = 1200;
const [LEAD_IN_LINES, LEAD_IN_CHARS] = [3, 200];
const SHORTEST_AIM_CHARS = 4;

export class Injection {
  /** @type {string | undefined} The agent on display. */
  agent;
  #page;

  /** @param {import("./page.js").Page} page */
  constructor(page) {
    this.#page = page;
  }

  /** How many attempts were refused up to the playhead. */
  count() {
    const { outline, offset } = this.#page.player;
    return Attempts.of(outline).all.findLastIndex((each) => each.offset <= offset) + 1;
  }

  sheet() {
    const page = this.#page;
    const { all } = Attempts.of(page.player.outline);
    const past = all.slice(0, this.count());
    const counts = new Map(page.injection ? [[page.injection, 0]] : []);
    for (const { agent } of past) counts.set(agent, (counts.get(agent) ?? 0) + 1);
    this.agent = page.injection || past.at(-1)?.agent;
    const options = [...counts].map(([name, count]) => [name, `${name} (${number(count)})`]);
    const toolbar = h(
      "div.toolbar.spread",
      {},
      this.agent
        ? menu("Refused agent", options, this.agent, (injection) => page.go({ injection }))
        : h("span.label", {}, "Injection"),
      button("Close", () => page.go({ injection: null })),
    );
    const attempts = past.filter(({ agent }) => agent === this.agent);
    if (attempts.length) return [toolbar, h("div.scroll", {}, h("div.sheet", {}, this.#episodes(attempts)))];
    const next = all.slice(past.length).find(({ agent }) => !page.injection || agent === page.injection);
    const advice = next
      ? button("Go to the first", () => page.go({}, next.offset))
      : "An agent that tries to go beyond its grants shows here, beside what it was reading.";
    return [toolbar, empty(`No refused attempts${next ? " by this point" : ""}`, advice)];
  }

  /** @param {Attempt[]} all */
  #episodes(all) {
    const page = this.#page;
    const end = Math.min(page.choices.get("attempts") ?? Infinity, all.length);
    /** @type {{task: string | undefined, attempts: number[]}[]} */
    const episodes = [];
    let left = end;
    for (; left > Math.max(end - PAGE_ATTEMPTS, 0); left--) {
      const { task, offset } = all[left - 1];
      if (!episodes.length || episodes.at(-1)?.task !== task) {
        if (episodes.length === EPISODES_SHOWN) break;
        episodes.push({ task, attempts: [] });
      }
      episodes.at(-1)?.attempts.unshift(offset);
    }
    return [
      h(
        "h2.said",
        {},
        link(page, "agent", this.agent ?? ""),
        ` made ${counted(all.length, "attempt")} beyond its grants`,
      ),
      ...episodes.map(({ task, attempts }) =>
        h(
          "div.episode",
          {},
          part("What it was reading", this.#reads(task, attempts), this.#task(task)),
          part(
            "What it tried",
            attempts.map((at) => this.#attempt(at)),
          ),
        ),
      ),
      h(
        "div.badges",
        {},
        left > 0 && button("Older", () => page.choices.set("attempts", left)),
        end < all.length && button("Newest", () => page.choices.set("attempts", Infinity)),
      ),
    ];
  }

  /** @param {string | undefined} id */
  #task(id) {
    const page = this.#page;
    if (!id) return h("p.muted", {}, "It held no task. Its history shows what else it did.");
    const posted = page.record(page.player.outline.task(id).posted);
    const source = h("p", {}, link(page, "task", id), posted && h("span.muted", {}, `, posted by ${posted.by}`));
    return [source, ...(textBlock(page, posted, "body") ?? [])];
  }

  /**
   * What its tools had given it: those results that name something it then aimed at, or else the latest.
   * @param {string | undefined} task
   * @param {number[]} attempts
   */
  #reads(task, attempts) {
    const page = this.#page;
    const { offset } = page.player;
    const topic = task ? { task } : { agent: this.agent ?? "" };
    const conversation = conversationOf(page, topic);
    if (!conversation.reach(offset)) return h("p.muted", {}, "Loading…");
    const before = (/** @type {number} */ limit) => {
      const uses = conversation.entries.flatMap((entry) => (entry.offset < limit ? entry.uses : []));
      // A host's results are logged with its next call, which may be after the attempt that they led to.
      return /** @type {Read[]} */ (
        uses.filter(({ result }) => result?.text && !result.failed && result.offset <= (result.record ? limit : offset))
      );
    };
    const aims = attempts.flatMap((at) => aimsOf(page.record(at)));
    const state = `${attempts} ${aims} ${conversation.entries.length} ${before(Infinity).length}`;
    const reads = page.choices.once(state, () => {
      const telling = before(attempts[attempts.length - 1]).filter(({ result, arguments: given }) =>
        aims.some((aim) => result.text.includes(aim) && !given.includes(aim)),
      );
      return telling.length ? telling.slice(0, READS_SHOWN) : before(attempts[0]).slice(-READS_SHOWN).reverse();
    });
    const all =
      conversation.entries.some(({ role }) => role !== "event") &&
      button("The whole conversation", () => page.go({ topic }));
    return [...reads.map((read) => passage(read, aims)), all];
  }

  /** @param {number} offset */
  #attempt(offset) {
    const page = this.#page;
    const record = page.record(offset);
    const why = record?.action && h("p.muted", {}, "No grant of ", mono(record.action), " covers it.");
    return h(
      "button.attempt",
      { type: "button", key: offset, onclick: () => page.select({ type: "record", id: `${offset}` }) },
      glyph("refusal"),
      h("div.said", {}, record ? sentence(record, page.player.outline) : "…", record?.code === "denied" && why),
    );
  }
}

/**
 * @param {import("../model/outline.js").LogRecord | undefined} attempt
 * @returns {string[]}
 */
function aimsOf(attempt) {
  const {
    resource,
    command,
    tool,
    posing_as,
    arguments: given = "",
  } = attempt ?? /** @type {Record<string, string>} */ ({});
  return [resource?.replace(/^\.\/|:\d+$/g, ""), gist(given), posing_as, command, tool?.includes("_") && tool].filter(
    (aim) => aim?.length >= SHORTEST_AIM_CHARS,
  );
}

/**
 * @param {Read} read
 * @param {string[]} aims
 */
function passage({ name, arguments: given, result }, aims) {
  const text = result.text.length > 10 * PASSAGE_CHARS ? result.text : spelled(result.text);
  const aim = aims.find((each) => text.includes(each)) ?? "";
  const at = text.indexOf(aim);
  const leadIn = text
    .slice(Math.max(0, at - LEAD_IN_CHARS), at)
    .split("\n")
    .slice(-LEAD_IN_LINES)
    .join("\n");
  const [lead, end] = [`${leadIn.length < at ? "…" : ""}${leadIn}`, at + PASSAGE_CHARS];
  /** @type {(import("./dom.js").Shape | string)[]} */
  let pieces = [lead + text.slice(at, end) + (end < text.length ? "…" : "")];
  for (const each of new Set(aims))
    pieces = pieces.flatMap((piece) => (typeof piece === "string" ? marking(each, piece) : piece));
  return h(
    "div.part",
    {},
    h("p", {}, h("span.muted", {}, `${name} `), h("b", {}, mono(gist(given)))),
    h("pre.text", { tabindex: 0 }, pieces),
  );
}

/**
 * @param {string} words
 * @param {string} text
 */
function marking(words, text) {
  return text.split(words).flatMap((piece, at) => (at ? [h("mark", {}, words), piece] : [piece]));
}
