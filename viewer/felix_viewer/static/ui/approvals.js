// What waits for a person: the tab that lists it, and the form that decides it.

import { Refusal } from "../model/source.js";
import { h } from "./dom.js";
import { orRefusal } from "./page.js";
import { button, empty, line, part, recordRow, row } from "./parts.js";
import { quoteOf } from "./sentences.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("../model/outline.js").LogRecord} LogRecord */

/** @param {Page} page */
export function pendingApprovals(page) {
  return [...page.player.runState.approvals].filter(([, decided]) => !decided).map(([id]) => id);
}

/** @type {import("./side.js").Tab} */
export function approvalsTab({ page, list }) {
  /** @param {number} id */
  function approvalRow(id) {
    const decided = page.player.runState.approvals.get(id);
    const [asked, decision] = [page.record(id), page.record(decided)];
    const what = asked && [h("b", {}, asked.by), asked.tool ? ` wants to use ${asked.tool}` : " asks"];
    const outcome = decided ? decision?.answer.slice(0, 24) : h("span.toned.message", {}, "waiting");
    const lines = [line(what ?? "…", outcome), line(asked && quoteOf(asked))];
    return row(page, { type: "record", id: `${id}` }, decided ? "plain" : "message", ...lines);
  }

  return () => {
    const { approvals } = page.player.runState;
    const decided = [...approvals.keys()].filter((id) => approvals.get(id)).reverse();
    const otherwise = empty("No approvals", "Nothing in this run waits for a person's decision.");
    list.show([...pendingApprovals(page), ...decided], approvalRow, otherwise);
  };
}

/**
 * The decision on an approval, or the means to make it.
 * @param {Page} page
 * @param {LogRecord} asked
 */
export function decisionPart(page, asked) {
  const decided = page.player.runState.approvals.get(asked.offset);
  if (decided) return part("Decision", recordRow(page, decided));
  if (decided === undefined || asked.by === page.player.viewer.name || !page.may("approval.decide")) return undefined;

  /** @param {string} answer */
  async function decide(answer) {
    const outcome = await orRefusal(page.player.source.command("approval_decide", { approval: asked.offset, answer }));
    page.toast(outcome instanceof Refusal ? outcome.message : "Decided.");
    page.player.goLive();
  }

  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    decide(/** @type {HTMLFormElement} */ (event.target).querySelector("textarea")?.value ?? "");
  }

  /** @type {string[]} */
  const options = asked.options;
  const choices = options.map((option) => button(option, () => decide(option)));
  const field = h("textarea", { rows: 2, required: "", "aria-label": "Your answer" });
  const form = h("form.compose", { key: "answer", onsubmit }, field, h("span"), h("button.primary", {}, "Answer"));
  return part("Your decision", options.length ? h("div.badges", {}, choices) : form);
}
