// One entry of a conversation: a prompt, a reply with its calls and their results, or what befell the attempt.

import { mark } from "../model/sentence_table.js";
import { attachmentOf } from "./attachment.js";
import { h } from "./dom.js";
import { folded } from "./folds.js";
import { clock, costOf, duration, number } from "./format.js";
import { spelled } from "./json_text.js";
import { glyph, link, mono } from "./parts.js";
import { sentence, toneOf } from "./sentences.js";
import { toolArguments } from "./tool_arguments.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./choices.js").Choices} Choices */
/** @typedef {import("../model/conversation.js").Entry} Entry */
/** @typedef {import("../model/conversation.js").Use} Use */
/** @typedef {import("../model/outline.js").LogRecord} LogRecord */

/** How many lines of each show while it is folded. */
const LINES = { system: 3, user: 14, assistant: 40, thinking: 6, arguments: 24, result: 8 };
const QUOTED = { system: "System prompt", user: "Prompt", assistant: "An earlier reply, sent again" };

/**
 * What of an entry is known at the playhead. Its shape changes only when this or a choice does.
 * @param {Entry} entry
 * @param {number} offset
 */
export function knownOf({ uses, thinking, estimate }, offset) {
  const known = (/** @type {{offset: number} | undefined} */ part) =>
    Number(part !== undefined && part.offset <= offset);
  return [thinking, estimate, ...uses.flatMap(({ result, approvals = [] }) => [result, ...approvals])]
    .map(known)
    .join("");
}

/**
 * @param {Page} page
 * @param {Choices} choices
 * @param {Entry} entry
 * @returns {import("./dom.js").Leaf[]}
 */
export function turnContent(page, choices, entry) {
  const { role, text, images, thinking, record } = entry;
  const uses = entry.uses.map((use, at) => toolUse(page, choices, `use ${at}`, use));
  if (role === "event") return event(page, choices, text, /** @type {LogRecord} */ (record));
  if (role === "tool") return uses;
  const thought = thinking && thinking.offset <= page.player.offset && thinking.text;
  return [
    record ? replyHeading(page, entry, record) : h("header", {}, h("span.label", {}, QUOTED[role])),
    thought &&
      h(
        "div.thinking",
        {},
        h("span.label", {}, "Thinking"),
        folded(choices, "thinking", thought, { lines: LINES.thinking, prose: true }),
      ),
    folded(choices, "text", record ? spelled(text) : text, { lines: LINES[role], prose: true }),
    ...pictures(images),
    ...uses,
  ];
}

/**
 * A call is logged when it ends. Until then there is only what it has reserved.
 * @param {Page} page
 * @param {import("../model/run_state.js").Reservation} reservation
 */
export function callUnderWay(page, { id, agent }) {
  const words = h(
    "span.said",
    {},
    h("b", {}, agent),
    ` has had a call under way since ${clock(page.player.outline.time[id])}`,
  );
  return h("p.under-way", { key: `reserved ${id}` }, glyph("work"), words);
}

/**
 * @param {Page} page
 * @param {Entry} entry
 * @param {LogRecord} record
 */
function replyHeading(page, { estimate }, record) {
  const { by, model, code, meta, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens } = record;
  const cache = [
    cache_read_tokens && `${number(cache_read_tokens)} cached`,
    cache_write_tokens && `${number(cache_write_tokens)} written to the cache`,
  ];
  const cached = cache.some(Boolean) ? ` (${cache.filter(Boolean).join(", ")})` : "";
  const charged = estimate && estimate.offset <= page.player.offset ? estimate : record;
  const tokens = `${number(input_tokens)} in${cached}, ${number(output_tokens)} out`;
  const trouble = [code && `failed: ${code.replaceAll("_", " ")}`, meta?.texts_dropped && "logged only in part"];
  return h(
    "header",
    {},
    h("b", {}, by),
    meta?.guard !== undefined && h("span", {}, `judges for the guardrail ${meta.name}`),
    meta?.summarized_turns !== undefined && h("span", {}, `sums up the first ${number(meta.summarized_turns)} turns`),
    trouble.map((words) => words && h("span.pill.trouble", {}, glyph("trouble"), words)),
    h("span.muted", {}, [model, tokens, duration(record.duration_ms)].join(" · ")),
    h("span.cost", {}, mono(costOf(charged)), link(page, "record", record.offset)),
  );
}

/**
 * @param {Page} page
 * @param {Choices} choices
 * @param {string} name
 * @param {Use} use
 */
function toolUse(page, choices, name, use) {
  const result = use.result && use.result.offset <= page.player.offset ? use.result : undefined;
  const { record, text = "", images = [] } = result ?? {};
  const approvals = use.approvals?.filter(({ offset }) => offset <= page.player.offset) ?? [];
  const [tone, outcome] = outcomeOf(result, approvals.at(-1));
  const shown = result && choices.once(`${name} spelled`, () => spelled(text));
  return h(
    "div.use",
    { key: name },
    h(
      "header",
      {},
      glyph(tone),
      h("b", {}, mono(use.name)),
      outcome && h(`span.toned.${tone}`, {}, outcome),
      record &&
        h("span.cost", {}, h("span.muted", {}, duration(record.duration_ms)), link(page, "record", record.offset)),
    ),
    toolArguments(choices, `${name} arguments`, use.arguments, LINES.arguments),
    approvals.map((each) => h("div", { key: each.offset }, event(page, choices, "", without("question", each)))),
    folded(choices, `${name} result`, shown ?? "", { lines: LINES.result, keepEnd: true }),
    pictures(images),
    record && attachmentOf(page, record),
  );
}

/**
 * A call's tone, and the words for it.
 * @param {Use["result"]} result
 * @param {LogRecord | undefined} approval The last record of one that the call needed.
 */
function outcomeOf(result, approval) {
  if (!result) return approval?.kind === "approval_asked" ? ["message", "undecided"] : ["blocked", "no result yet"];
  if (!result.failed) return ["done", ""];
  if (approval?.answer === "deny") return ["trouble", "denied"];
  if (result.record && mark(result.record) === "tool_denied") return ["refusal", "refused"];
  return ["trouble", result.record?.code.replaceAll("_", " ") ?? "failed"];
}

/**
 * @param {Page} page
 * @param {Choices} choices
 * @param {string} text
 * @param {LogRecord} record
 */
function event(page, choices, text, record) {
  const { outline } = page.player;
  const said = sentence(without("result", without("reason", record)), outline);
  const when = h(
    "span.cost",
    {},
    h("span.muted", {}, mono(clock(record.time_ms))),
    link(page, "record", record.offset),
  );
  return [
    h("header", {}, glyph(toneOf(outline.kindAt(record.offset))), h("span.said", {}, said), when),
    folded(choices, "text", spelled(text), {
      lines: 6,
      prose: record.kind === "task_done",
      keepEnd: record.kind !== "task_done",
    }),
  ];
}

/**
 * So that a sentence does not quote a text which stands beside it.
 * @param {string} field
 * @param {LogRecord} record
 */
function without(field, record) {
  return { ...record, [field]: "", [`${field}_preview`]: "", [`${field}_bytes`]: undefined };
}

/** @param {string[]} images */
function pictures(images) {
  return images.map((src) => h("img.attached", { src, alt: "An image in the conversation" }));
}
