// One record, in words, field by field, and as it is stored.

import { Attempts } from "../model/attempts.js";
import { CALLS, topicAt } from "../model/conversation.js";
import { decisionPart } from "./approvals.js";
import { attachmentOf } from "./attachment.js";
import { h } from "./dom.js";
import { costOf, date, duration, listed, number, preciseClock } from "./format.js";
import { messageForm } from "./forms.js";
import { remembered } from "./items.js";
import { spelledValue } from "./json_text.js";
import { button, empty, facts, link, mono, part, pill } from "./parts.js";
import { sentence, toneOf } from "./sentences.js";
import { textOf, textPart } from "./texts.js";
import { toolArguments } from "./tool_arguments.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./dom.js").Child} Child */

const TEXTS = ["goal", "body", "question", "arguments", "result", "reason", "value", "note", "query"];
/** A model call's, which its conversation shows. */
const MESSAGES = ["prompt", "response", "thinking"];
const SHOWN_APART = new RegExp(
  `^(offset|time_ms|kind|preview|digest|options|items|(${[...TEXTS, ...MESSAGES].join("|")})(_ref|_bytes|_preview)?)$`,
);
const ARGUMENT_LINES = 60;
const AGENTS = ["by", "agent", "holder", "author", "taken_from"];
const OFFSETS = [
  "fence",
  "reservation",
  "reply_to",
  "replaces",
  "read",
  "version",
  "through",
  "message",
  "approval",
  "follows",
];
const INSTANTS = ["deadline_ms", "retry_ms"];

/**
 * @param {Page} page
 * @param {string} id
 * @returns {import("./dom.js").Leaf[]}
 */
export function recordDetail(page, id) {
  const { player } = page;
  const { outline, runState } = player;
  const offset = Number(id);
  if (!Number.isInteger(offset) || offset < 1 || offset > outline.head) {
    return [empty("No such record", `Offsets go from 1 to ${number(outline.head)}.`)];
  }
  const record = page.record(offset);
  if (!record) return [empty("Loading…")];
  const tone = toneOf(outline.kindAt(offset));
  const when = h(
    "span.muted",
    {},
    mono(`#${number(offset)}`),
    ` · ${date(record.time_ms)}, ${preciseClock(record.time_ms)}`,
  );
  const isCall = CALLS.includes(record.kind);
  const fields = Object.entries(record).filter(([name]) => !SHOWN_APART.test(name) && !(isCall && name === "meta"));
  fields.sort(([one], [other]) => Number(other === "microusd") - Number(one === "microusd"));
  const stored = { ...record, text_ref: record.ref, text_bytes: record.bytes, text_preview: record.preview };
  const answerable =
    page.may("message.send") && runState.questions.has(offset) && record.recipients.includes(player.viewer.name);
  const isAttempt = tone === "refusal" && Attempts.of(outline).all.some(({ agent }) => agent === record.by);
  const hasTopic = isCall || (record.kind === "approval_asked" && record.task);
  const recalled = /** @type {object[]} */ (record.items ?? []).map((item) => remembered(item, false));
  const ahead = offset > player.offset ? offset : undefined;
  return [
    h(
      "div.heading",
      {},
      h("div.badges", {}, pill(tone, record.kind), when),
      h("h2.said", {}, sentence(record, outline)),
    ),
    h(
      "div.badges",
      {},
      offset !== player.offset && button("Go to this moment", () => page.go({}, offset)),
      hasTopic &&
        !page.conversation &&
        button("Conversation", () => page.go({ topic: topicAt(outline, offset) }, ahead)),
      isAttempt &&
        button("What was it reading?", () => page.go({ injection: record.by ?? "", selection: null }, ahead)),
    ),
    attachmentOf(page, record),
    ...TEXTS.map((name) => text(page, record, name)),
    recalled.length > 0 && part("Recalled", h("div.card", {}, recalled)),
    record.kind === "artifact_stored" && textPart(page, "Text", stored, "text"),
    facts(fields.map(([name, value]) => [label(name), field(page, record, name, value)])),
    asStored(page, record),
    record.kind === "approval_asked" && decisionPart(page, record),
    answerable && messageForm(page, { to: record.by ?? "", reply_to: offset }),
  ];
}

/**
 * @param {Page} page
 * @param {import("../model/outline.js").LogRecord} record
 * @param {string} name
 */
function text(page, record, name) {
  if (!record.tool || (name !== "arguments" && name !== "question")) return textPart(page, name, record, name);
  const given = textOf(page, record, name);
  return (
    given &&
    part("Arguments", typeof given === "string" ? toolArguments(page.choices, name, given, ARGUMENT_LINES) : given)
  );
}

/**
 * @param {Page} page
 * @param {import("../model/outline.js").LogRecord} record
 */
function asStored(page, record) {
  const ontoggle = () => page.choices.set("json", 1);
  const content = page.choices.get("json") && [
    h("pre.text", { tabindex: 0 }, JSON.stringify(record, null, 2)),
    ...MESSAGES.map((name) => record[`${name}_ref`] && textPart(page, name, record, name)),
  ];
  return h("details", { key: "json", ontoggle }, h("summary.label", {}, "JSON"), content || undefined);
}

/**
 * @param {Page} page
 * @param {import("../model/outline.js").LogRecord} record
 * @param {string} name
 * @param {any} value
 * @returns {Child}
 */
function field(page, record, name, value) {
  if (AGENTS.includes(name)) return value ? link(page, "agent", value) : "the broker";
  if (name === "task" || name === "on") return link(page, "task", value);
  if (name === "key" && record.kind.startsWith("board_")) return link(page, "entry", value);
  if (typeof value === "string") return value;
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return listed(value);
  if (typeof value !== "number") return h("pre", {}, spelledValue(value));
  if (OFFSETS.includes(name)) return value ? link(page, "record", value) : "none";
  if (name === "microusd") return mono(costOf(record));
  if (name.endsWith("_ms")) return INSTANTS.includes(name) ? preciseClock(value) : duration(value);
  return number(value);
}

/** @param {string} name */
function label(name) {
  return name === "microusd" ? "cost" : name.replace(/_ms$/, "").replaceAll("_", " ");
}
