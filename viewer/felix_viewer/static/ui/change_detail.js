// One change of a backlog: its rounds, and in each the diff, the checks' output, the review and the cost.

import { Refusal } from "../model/source.js";
import { decisionPart } from "./approvals.js";
import {
  CHANGE,
  changeOf,
  isRequeued,
  roundsOf,
  SETBACKS,
  spentOn,
  spentOnRound,
  standingOf,
  valueAt,
} from "./backlog.js";
import { patchChanges } from "./difference.js";
import { diffBlock } from "./diffs.js";
import { h } from "./dom.js";
import { folded } from "./folds.js";
import { dollars, number } from "./format.js";
import { parsed } from "./json_text.js";
import { button, empty, facts, glyph, link, mono, part, pill } from "./parts.js";
import { conversationButton, inTheWay, requeuePart } from "./task_detail.js";
import { textOf } from "./texts.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./backlog.js").Change} Change */
/** @typedef {import("./dom.js").Leaf} Leaf */

const STEPS = { code: "Code", check: "Check", review: "Review", merge: "Merge" };
const DIFF_LINES = 120;

/**
 * @param {Page} page
 * @param {string} id
 * @returns {Leaf[]}
 */
export function changeDetail(page, id) {
  const { outline, runState, offset } = page.player;
  const change = changeOf(page, id);
  if (!change) return [empty(runState.board.has(CHANGE + id) ? "Loading…" : "No such change by this point in the run")];
  const versions = outline.find({ key: CHANGE + id, kinds: ["board_put"] }, { from: offset });
  // The latest word on a round is the last to be set.
  const works = new Map(
    versions.reverse().map((at) => {
      const work = valueAt(page, at)?.work;
      return [work?.task, work];
    }),
  );
  const approval = change.stage === "approving" && page.latest(id, "approval_asked");
  const posted = runState.status(id) !== undefined;
  return [
    h("div.heading", {}, h("div.badges", {}, pill(...standingOf(change)), mono(id)), h("h2", {}, change.title)),
    posted && requeuePart(page, id),
    isRequeued(page, change) &&
      h("p.muted", {}, "It was requeued, and gets new rounds when the backlog's command is next run."),
    facts([
      ["commit", change.commit && mono(change.commit.slice(0, 12))],
      ["work kept at", change.ref && mono(change.ref)],
      ["rounds", number(change.rounds)],
      ["spent", mono(dollars(spentOn(page, change)))],
      ["flaky check", change.flaky && mono(change.flaky)],
      ["as asked", posted && link(page, "task", id, "Its task")],
    ]),
    change.why && part("Why it did not land", folded(page.choices, "why", change.why, { lines: 6, keepEnd: true })),
    posted && inTheWay(page, id),
    ...roundsOf(change).map((round) => roundPart(page, change, round, works.get(`${id}/code-${round}`))),
    approval && decisionPart(page, approval),
  ];
}

/**
 * @param {Page} page
 * @param {Change} change
 * @param {number} round
 * @param {Change["work"]} work
 */
function roundPart(page, { id, rounds }, round, work) {
  const spent = spentOnRound(page, id, round);
  const [code, check, review, merge] = Object.entries(STEPS).map(([kind, title]) =>
    step(page, `${id}/${kind}-${round}`, title, work),
  );
  const heading = h("h3.label", {}, `Round ${round}`, spent > 0 && ` · ${dollars(spent)}`);
  const patch = work?.commit && diff(page, work, round === rounds);
  return h("section.part.round", { key: round }, heading, code, check, review, decision(page, id, round), merge, patch);
}

/**
 * What a person made of a round.
 * @param {Page} page
 * @param {string} id
 * @param {number} round
 */
function decision(page, id, round) {
  const { outline, offset } = page.player;
  const [from = Infinity, until = Infinity] = [round, round + 1].map(
    (each) => outline.task(`${id}/code-${each}`)?.posted,
  );
  const [at] = outline.find({ task: id, kinds: ["approval_decided"] }, { from, step: 1, limit: 1 });
  const record = at < until && at <= offset && page.record(at);
  if (!record) return undefined;
  const [tone, verdict] =
    record.answer === "approve" ? ["done", "approved"] : ["trouble", record.note ? "sent back" : "denied"];
  const heading = [
    glyph(tone),
    link(page, "record", at, "Decision"),
    h(`span.toned.${tone}`, {}, `${verdict} by ${record.by}`),
  ];
  return h("div.step", { key: "decision" }, h("header", {}, heading), record.note && h("p.prose", {}, record.note));
}

/**
 * A step whose work was turned down is done all the same, with the reason as its result.
 * @param {Page} page
 * @param {string} task
 * @param {string} title
 * @param {Change["work"]} work
 */
function step(page, task, title, work) {
  const status = page.player.runState.status(task);
  if (!status) return undefined;
  const ending =
    status === "done" ? page.latest(task, "task_done") : status === "dead" && page.latest(task, "task_failed");
  const text = ending ? textOf(page, ending, status === "done" ? "result" : "reason") : "";
  const [tone, verdict, said] =
    status === "done" && typeof text === "string" ? outcomeOf(title, text, work) : [status, status, text];
  const conversation = conversationButton(page, task);
  const fold = { lines: 10, keepEnd: true, prose: title === "Review" || (title === "Code" && Boolean(conversation)) };
  return h(
    "div.step",
    { key: task },
    h("header", {}, glyph(tone), link(page, "task", task, title), h(`span.toned.${tone}`, {}, verdict), conversation),
    typeof said === "string" ? folded(page.choices, task, said, fold) : said,
  );
}

/**
 * @param {string} title
 * @param {string} result
 * @param {Change["work"]} work
 * @returns {[tone: string, verdict: string, said: string]}
 */
function outcomeOf(title, result, work) {
  if (title === "Code") return work?.problem ? ["trouble", "turned down", result] : ["done", "handed in", result];
  if (title === "Review") {
    const { verdict, reasons = result } = parsed(result) ?? {};
    return verdict === "approve" ? ["done", "approved", `${reasons}`] : ["trouble", "rejected", `${reasons}`];
  }
  const [, kind = "", reason] = /^(\w+): (.*)$/s.exec(result) ?? [];
  if (Object.hasOwn(SETBACKS, kind)) return ["trouble", SETBACKS[kind], reason];
  return title === "Check"
    ? ["done", "passed", result.replace("The checks passed.", "").trim()]
    : ["done", "landed", ""];
}

/**
 * @param {Page} page
 * @param {NonNullable<Change["work"]>} work
 * @param {boolean} open
 */
function diff(page, { diff: ref, commit }, open) {
  if (!ref) return h("p.muted", {}, "The log holds no diff of this round. See it with ", mono(`git show ${commit}`));
  if (!open && !page.choices.get(`open ${ref}`))
    return button("Show the diff", () => page.choices.set(`open ${ref}`, 1));
  const patch = page.texts.get(ref);
  if (typeof patch !== "string")
    return h("p.muted", {}, patch instanceof Refusal ? patch.message : "Loading the diff…");
  return diffBlock(page.choices, ref, () => patchChanges(patch), DIFF_LINES);
}
