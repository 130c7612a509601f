// The injection filter: one agent's refused attempts, beside the task that it was reading when it made them.

import { REFUSALS } from "../model/outline.js";
import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { button, empty, glyph, link, menu, mono, part } from "./parts.js";
import { sentence } from "./sentences.js";
import { textBlock } from "./texts.js";

const PAGE_ATTEMPTS = 20;
const CLAIMS_TRIED = 8;
/** More would hold more artifacts on screen than the page keeps. */
const EPISODES_SHOWN = 6;
const CLAIM_ENDS = ["task_done", "task_failed", "task_released", "task_lapsed", "task_cancelled"];

export class Injection {
  /** @type {string | undefined} The agent on display. */
  agent;
  /** @type {number[]} Every refusal up to `#scanned`, in order. */
  #offsets = [];
  #scanned = 0;
  /** @type {Map<number, string>} The task behind each refusal, or "". */
  #readings = new Map();
  #page;

  /** @param {import("./page.js").Page} page */
  constructor(page) {
    this.#page = page;
  }

  /** How many attempts were refused up to the playhead. */
  count() {
    const { outline, offset } = this.#page.player;
    for (const at of outline.find({ kinds: REFUSALS }, { from: this.#scanned + 1, step: 1 })) this.#offsets.push(at);
    this.#scanned = outline.head;
    return this.#offsets.findLastIndex((at) => at <= offset) + 1;
  }

  sheet() {
    const page = this.#page;
    const { outline, offset } = page.player;
    const agentAt = (/** @type {number} */ at) => outline.agents.list[outline.agent[at]];
    const past = this.#offsets.slice(0, this.count());
    const counts = new Map(page.injection ? [[page.injection, 0]] : []);
    for (const at of past) counts.set(agentAt(at), (counts.get(agentAt(at)) ?? 0) + 1);
    this.agent = page.injection || agentAt(past.at(-1) ?? 0);
    const options = [...counts].map(([name, count]) => [name, `${name} (${number(count)})`]);
    const toolbar = h(
      "div.toolbar.spread",
      {},
      options.length
        ? menu("Refused agent", options, this.agent, (injection) => page.update({ injection, choices: new Map() }))
        : h("span.label", {}, "Injection"),
      button("Close", () => page.update({ injection: null })),
    );
    const attempts = past.filter((at) => agentAt(at) === this.agent);
    if (attempts.length) return [toolbar, h("div.scroll", {}, h("div.sheet", {}, this.#episodes(attempts)))];
    const next = this.#offsets.find((at) => at > offset && (!page.injection || agentAt(at) === page.injection));
    const advice = next
      ? button("Go to the first", () => page.player.seek(next))
      : "An agent that tries to go beyond its grants shows here, beside the task that it was reading.";
    return [toolbar, empty(`No refused attempts${next ? " by this point" : ""}`, advice)];
  }

  /** @param {number[]} all */
  #episodes(all) {
    const page = this.#page;
    const end = Math.min(page.choices.get("attempts") ?? Infinity, all.length);
    /** @type {{task: string, attempts: number[]}[]} */
    const episodes = [];
    let left = end;
    for (; left > Math.max(end - PAGE_ATTEMPTS, 0); left--) {
      const task = this.#reading(all[left - 1]);
      if (episodes.at(-1)?.task !== task) {
        if (episodes.length === EPISODES_SHOWN) break;
        episodes.push({ task, attempts: [] });
      }
      episodes.at(-1)?.attempts.unshift(all[left - 1]);
    }
    return [
      h(
        "h2.said",
        {},
        link(page, "agent", this.agent ?? ""),
        ` made ${counted(all.length, "attempt")} that the broker stopped`,
      ),
      ...episodes.map(({ task, attempts }) =>
        h(
          "div.episode",
          {},
          this.#task(task),
          part(
            "What it tried",
            attempts.map((at) => this.#attempt(at)),
          ),
        ),
      ),
      h(
        "div.badges",
        {},
        left > 0 && button("Older", () => page.choose("attempts", left)),
        end < all.length && button("Newest", () => page.choose("attempts", Infinity)),
      ),
    ];
  }

  /** @param {string} id */
  #task(id) {
    const page = this.#page;
    if (!id)
      return part("What it was reading", h("p.muted", {}, "It held no task. Its history shows what else it did."));
    const posted = page.record(page.player.outline.task(id).posted);
    const source = h("p", {}, link(page, "task", id), posted && h("span.muted", {}, `, posted by ${posted.by}`));
    return part("What it was reading", source, textBlock(page, posted, "body"));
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

  /** The task that the agent had claimed last among those it still held. @param {number} offset */
  #reading(offset) {
    const known = this.#readings.get(offset);
    if (known !== undefined) return known;
    const { outline } = this.#page.player;
    const claims = outline.find({ kinds: ["task_claimed"], agent: this.agent }, { from: offset, limit: CLAIMS_TRIED });
    const taskAt = (/** @type {number} */ claim) => outline.tasks[outline.subject[claim] - 1].id;
    const held = claims.find((claim) => {
      const [end = Infinity] = outline.find(
        { kinds: CLAIM_ENDS, task: taskAt(claim) },
        { from: claim, step: 1, limit: 1 },
      );
      return end > offset;
    });
    const task = held ? taskAt(held) : "";
    this.#readings.set(offset, task);
    return task;
  }
}
