// A board entry: any of its versions, and how it differs from any other.

import { difference } from "./difference.js";
import { diffBlock } from "./diffs.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { history } from "./history.js";
import { indented, parsed } from "./json_text.js";
import { empty, menu, part } from "./parts.js";
import { textOf, textPart } from "./texts.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./dom.js").Leaf} Leaf */

const VERSIONS_LISTED = 100;
const SHOWN_LINES = 400;

/**
 * @param {Page} page
 * @param {string} key
 * @returns {Leaf[]}
 */
export function entryDetail(page, key) {
  const { outline, runState, offset } = page.player;
  const filter = { key, kinds: ["board_put"] };
  const title = h("h2.mono", {}, key);
  const versions = outline.find(filter, { from: offset, limit: VERSIONS_LISTED });
  if (!versions.length) return [title, empty("Not written by this point in the run"), history(page, { key })];
  const shown = Math.min(page.choices.get("version") ?? Infinity, versions[0]);
  const [previous] = outline.find(filter, { from: shown - 1, limit: 1 });
  const base = page.choices.get("base") ?? previous;
  const options = [...new Set([...versions, shown, base ?? shown])].map((at) => [
    `${at}`,
    `v${at} · ${outline.agentAt(at)} · ${clock(outline.time[at])}`,
  ]);
  /** @param {string} name @param {string} label @param {number} at */
  const picker = (name, label, at) => menu(label, options, `${at}`, (value) => page.choices.set(name, Number(value)));
  const deleted = !runState.board.has(key) && h("span.pill", {}, "deleted");
  return [
    h("div.heading", {}, title, h("div.badges", {}, picker("version", "Version", shown), deleted)),
    base !== undefined &&
      part("Changes since", h("div.badges", {}, picker("base", "Compared with", base)), changes(page, base, shown)),
    textPart(page, "Value", page.record(shown), "value"),
    history(page, { key }),
  ];
}

/**
 * @param {Page} page
 * @param {number} base
 * @param {number} version
 * @returns {Leaf[]}
 */
function changes(page, base, version) {
  const [before, after] = [base, version].map((at) => textOf(page, page.record(at), "value"));
  if (typeof before !== "string") return before;
  if (typeof after !== "string") return after;
  if (before === after) return [h("p.muted", {}, "The two are the same.")];
  // Without its commas, a line of JSON does not change when another comes after it.
  const lines = (/** @type {string} */ text) => (parsed(text) ? indented(text).replace(/,$/gm, "") : text);
  return [diffBlock(page.choices, `${base} ${version}`, () => difference(lines(before), lines(after)), SHOWN_LINES)];
}
