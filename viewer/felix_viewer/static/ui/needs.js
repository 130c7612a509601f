// Needs you: every approval, question, spent budget and dead task, each with its action.

import { countOf } from "../model/needs.js";
import { Refusal } from "../model/source.js";
import { Choices } from "./choices.js";
import { byId, h, render } from "./dom.js";
import { folded } from "./folds.js";
import { clock, counted, date, exactly, number } from "./format.js";
import { decisionForm, messageForm, raiseForm, requeueForm } from "./forms.js";
import { spentWords } from "./gauges.js";
import { empty, glyph, mono } from "./parts.js";
import { audience, BACKLOG, isLanding, request } from "./sentences.js";
import { textOf } from "./texts.js";
import { toolArguments } from "./tool_arguments.js";

/** @typedef {import("../model/needs.js").Need} Need */
/** @typedef {import("../model/needs.js").Needs} Needs */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{texts: import("../model/texts.js").Texts, actions: import("./actions.js").Actions}} Means */

const FOLDED_LINES = 8;
/** The most that the broker lists for one run. */
const LISTED_OF_A_KIND = 50;
/** @type {Record<string, string>} */
const ENDINGS = { lost: "went silent", timeout: "ran out of time" };

/**
 * Keeps the count in the header and in the tab's title. No frame is drawn in the background, so this waits for none.
 * @param {Needs} needs
 * @param {() => string} title
 */
export function showCount(needs, title) {
  needs.addEventListener("change", () => {
    const count = needs.refusal ? 0 : needs.count;
    const text = count ? `(${number(count)}) ${title()}` : title();
    if (document.title !== text) document.title = text;
    byId("needs").hidden = Boolean(needs.refusal);
    byId("needs").classList.toggle("message", count > 0);
    render(byId("needs"), count > 0 && glyph("message"), "Needs you", count > 0 && h("b", {}, ` ${number(count)}`));
  });
}

export class NeedsView {
  #needs;
  #means;
  #choices;

  /**
   * @param {Needs} needs
   * @param {Means} means
   * @param {() => void} changed
   */
  constructor(needs, means, changed) {
    this.#needs = needs;
    this.#means = means;
    this.#choices = new Choices(changed);
  }

  /** @param {string} [here] The run that the page is on, which comes first. */
  sheet(here) {
    const { runs, needy, listed } = this.#needs;
    const scope = runs?.length === 1 ? "this run" : `any of ${counted(runs?.length ?? 0, "run")}`;
    const calm = empty("Nothing needs you", `No approval, question, spent budget or dead task waits in ${scope}.`);
    const ordered = needy.sort((one, other) => Number(other.run === here) - Number(one.run === here));
    return h(
      "div.needs",
      { key: "needs" },
      h(
        "header",
        {},
        h("h1", {}, "Needs you"),
        here && h("span.muted", {}, "As things stand now, wherever the playhead is"),
      ),
      runs ? (ordered.length ? ordered.map((run) => this.#run(run, listed.includes(run))) : calm) : empty("Loading…"),
    );
  }

  /**
   * @param {import("../model/needs.js").RunSummary} summary
   * @param {boolean} isListed
   */
  #run(summary, isListed) {
    const { run, goal } = summary;
    const list = isListed ? this.#needs.lists.get(run) : { needs: [] };
    const needs = list && !(list instanceof Refusal) ? list.needs : [];
    // Short of a full list, the two counts differ only for a moment.
    const more = !isListed || needs.length >= LISTED_OF_A_KIND ? countOf(summary) - needs.length : 0;
    return h(
      "section",
      { key: run },
      h("h2.clip", {}, anchor({ run }, mono(run)), h("span.muted", {}, goal && ` ${goal}`)),
      needs.map((need) => this.#need(summary, need)),
      !list && h("p.muted", {}, "Loading…"),
      list instanceof Refusal && h("p.problem", {}, list.message),
      more > 0 && h("p.muted", {}, `${number(more)} not listed. They come up as others are dealt with.`),
    );
  }

  /**
   * @param {import("../model/needs.js").RunSummary} summary
   * @param {Need} need
   */
  #need({ run, created_ms }, need) {
    const name = `${run} ${created_ms} ${need.need} ${need.offset ?? need.budget.scope}`;
    const target = { actions: this.#means.actions, run, createdMs: created_ms };
    const { tone, said, content, form } = this.#parts(target, name, need);
    const task = need.task && need.need !== "dead" && anchor(placeOf(run, need), need.title);
    const diff = isLanding(need) && h("p", {}, anchor(placeOf(run, need), "Read its diff, checks and review"));
    const when = need.time_ms && anchor({ run, sel: `record:${need.offset}` }, mono(since(need.time_ms)));
    return h(
      "article.need",
      { key: name },
      h("header", {}, glyph(tone), h("p.said", {}, said, task && h("span.muted", {}, ", for the task "), task), when),
      h("div", {}, content),
      diff,
      need.may
        ? form()
        : h("p.muted", {}, need.need === "question" ? "It is not yours to answer." : "This token cannot deal with it."),
    );
  }

  /**
   * @param {import("./forms.js").Target} target
   * @param {string} name
   * @param {Need} need
   * @returns {{tone: string, said: Child, content: Child, form: () => Child}}
   */
  #parts(target, name, need) {
    const [{ run }, { texts }, choices, by] = [target, this.#means, this.#choices, h("b", {}, need.by)];
    /** @type {(field: string, show: (text: string) => Child) => Child} */
    const withText = (field, show) => {
      const text = textOf({ choices, texts }, need, field, run);
      return typeof text === "string" ? show(text) : text;
    };
    const words = (/** @type {string} */ text) => folded(choices, name, text, { lines: FOLDED_LINES, prose: true });
    if (need.need === "approval") {
      const call = (/** @type {string} */ text) => toolArguments(choices, name, text, FOLDED_LINES);
      const content = [need.why && h("p.toned.trouble", {}, need.why), withText("question", need.tool ? call : words)];
      return { tone: "message", said: request(need), content, form: () => decisionForm(target, need) };
    }
    if (need.need === "question") {
      const form = () => messageForm(target, { to: need.by, reply_to: need.offset });
      return { tone: "message", said: [by, ` asks ${audience(need.to)}`], content: withText("body", words), form };
    }
    if (need.need === "budget") {
      const whose = need.budget.scope === "run" ? "the run" : need.budget.scope.replace("/", " ");
      const said = ["The budget of ", h("b", {}, whose), " is too small for the next call"];
      const asked = Object.keys(need.raise_to).map((unit) => exactly(need.asks[unit], unit));
      const call = asked.length > 0 && ` The call may take up to ${asked.join(" and ")}.`;
      const content = h("p", {}, `It has spent ${spentWords(need.budget)}.`, call);
      return { tone: "trouble", said, content, form: () => raiseForm(target, need) };
    }
    const reason = (/** @type {string} */ text) => folded(choices, name, text, { lines: 4, keepEnd: true });
    const isChange = need.by === BACKLOG;
    const ending = isChange ? " did not land" : ` is dead: ${need.by} ${ENDINGS[need.cause] ?? "failed at it"}`;
    const said = [anchor(placeOf(run, need), h("b", {}, need.title)), ending];
    const form = () => requeueForm(target, need.task, need.offset, { dead: true, isChange });
    return { tone: "trouble", said, content: withText("reason", reason), form };
  }
}

/**
 * @param {string} run
 * @param {Need} need
 */
function placeOf(run, { by, task }) {
  return by === BACKLOG ? { run, view: "changes", sel: `change:${task}` } : { run, sel: `task:${task}` };
}

/** @param {number} timeMs */
function since(timeMs) {
  return date(timeMs) === date(Date.now()) ? clock(timeMs) : date(timeMs);
}

/**
 * @param {Record<string, any>} fields
 * @param {Child} text
 */
function anchor(fields, text) {
  return h("a", { href: `#${new URLSearchParams(fields)}` }, text);
}
