// A board entry: any of its versions, and how it differs from any other.

import { difference } from "./difference.js";
import { h } from "./dom.js";
import { clock, counted, readable } from "./format.js";
import { history } from "./history.js";
import { button, empty, menu, part } from "./parts.js";
import { textOf, textPart } from "./texts.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./dom.js").Leaf} Leaf */

const VERSIONS_LISTED = 100;
const CONTEXT_LINES = 3;
const SHOWN_LINES = 400;
const TAGS = { same: "span", removed: "del", added: "ins" };

/** @type {{before: string, after: string, changes: ReturnType<typeof difference>} | undefined} */
let compared;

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
    `v${at} · ${outline.agents.list[outline.agent[at]]} · ${clock(outline.time[at])}`,
  ]);
  /** @param {string} name @param {string} label @param {number} at */
  const picker = (name, label, at) => menu(label, options, `${at}`, (value) => page.choose(name, Number(value)));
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
  if (compared?.before !== before || compared.after !== after) {
    compared = { before, after, changes: difference(readable(before), readable(after)) };
  }
  const all = compared.changes;
  const limit = page.choices.get("lines") ?? SHOWN_LINES;
  const lines = [];
  let [at, skipping] = [0, false];
  for (; at < all.length && lines.length < limit; at++) {
    const near = all
      .slice(Math.max(at - CONTEXT_LINES, 0), at + CONTEXT_LINES + 1)
      .some(([change]) => change !== "same");
    if (near) lines.push(h(TAGS[all[at][0]], {}, all[at][1]));
    else if (!skipping) lines.push(h("span.muted", {}, "⋯"));
    skipping = !near;
  }
  const more = `Show more (${counted(all.length - at, "line")} left)`;
  return [
    h("pre.text.diff", { tabindex: 0 }, lines),
    at < all.length && button(more, () => page.choose("lines", limit * 5)),
  ];
}
