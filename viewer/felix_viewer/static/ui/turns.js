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
  return [thinking, estimate, ...uses.map(({ result }) => result)].map(known).join("");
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
export function toolUse(page, choices, name, use) {
  const result = use.result && use.result.offset <= page.player.offset ? use.result : undefined;
  const { record, failed, text = "", images = [] } = result ?? {};
  const refused = record && mark(record) === "tool_denied";
  const tone = refused ? "refusal" : failed ? "trouble" : result ? "done" : "blocked";
  const outcome = refused
    ? "refused"
    : failed
      ? (record?.code.replaceAll("_", " ") ?? "failed")
      : !result && "no result yet";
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
    folded(choices, `${name} result`, shown ?? "", { lines: LINES.result, keepEnd: true }),
    pictures(images),
    record && attachmentOf(page, record),
  );
}

/**
 * @param {Page} page
 * @param {Choices} choices
 * @param {string} text
 * @param {LogRecord} record
 */
function event(page, choices, text, record) {
  const { outline } = page.player;
  const bare = { ...record, result: "", reason: "", result_bytes: undefined, reason_bytes: undefined };
  const said = sentence({ ...bare, result_preview: "", reason_preview: "" }, outline);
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

/** @param {string[]} images */
function pictures(images) {
  return images.map((src) => h("img.attached", { src, alt: "An image in the conversation" }));
}
