// One record, in words, field by field, and as it is stored.

import { decisionPart } from "./approvals.js";
import { attachmentPart } from "./attachment.js";
import { h } from "./dom.js";
import { date, dollars, duration, listed, number, preciseClock } from "./format.js";
import { Composer } from "./messages_tab.js";
import { button, empty, facts, link, mono, pill } from "./parts.js";
import { sentence, toneOf } from "./sentences.js";
import { textPart } from "./texts.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./dom.js").Child} Child */

const TEXTS = ["goal", "body", "question", "arguments", "result", "reason", "value", "note", "prompt", "response"];
const SHOWN_APART = new RegExp(`^(offset|time_ms|kind|preview|digest|(${TEXTS.join("|")})(_ref|_bytes|_preview)?)$`);
const AGENTS = ["by", "agent", "holder", "author"];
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

/** @type {WeakMap<object, Composer>} A reply's form lasts as long as the selection does. */
const composers = new WeakMap();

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
  const fields = Object.entries(record).filter(([name]) => !SHOWN_APART.test(name));
  const stored = { ...record, text_ref: record.ref, text_bytes: record.bytes, text_preview: record.preview };
  const answerable = page.may("message.send") && runState.questions.get(offset)?.to === player.viewer.name;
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
      offset !== player.offset && button("Go to this moment", () => player.seek(offset)),
      tone === "refusal" && button("What was it reading?", () => showInjection(page, record)),
    ),
    attachmentPart(page, record),
    facts(fields.map(([name, value]) => [label(name), field(page, record, name, value)])),
    ...TEXTS.map((name) => textPart(page, name, record, name)),
    record.kind === "artifact_stored" && textPart(page, "Text", stored, "text"),
    record.kind === "approval_asked" && decisionPart(page, record),
    answerable && composerFor(page).form({ to: record.by ?? "", reply_to: offset }),
    h(
      "details",
      { key: "json" },
      h("summary.label", {}, "JSON"),
      h("pre.text", { tabindex: 0 }, JSON.stringify(record, null, 2)),
    ),
  ];
}

/**
 * @param {Page} page
 * @param {import("../model/outline.js").LogRecord} record
 */
function showInjection(page, { by, offset }) {
  if (offset > page.player.offset) page.player.seek(offset);
  page.update({ injection: by ?? "", selection: null });
}

/** @param {Page} page */
function composerFor(page) {
  const composer = composers.get(page.choices) ?? new Composer(page);
  composers.set(page.choices, composer);
  return composer;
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
  if (typeof value !== "number") return mono(JSON.stringify(value));
  if (OFFSETS.includes(name)) return value ? link(page, "record", value) : "none";
  if (name === "microusd") return mono(dollars(value));
  if (name.endsWith("_ms")) return INSTANTS.includes(name) ? preciseClock(value) : duration(value);
  return number(value);
}

/** @param {string} name */
function label(name) {
  return name === "microusd" ? "cost" : name.replace(/_ms$/, "").replaceAll("_", " ");
}
