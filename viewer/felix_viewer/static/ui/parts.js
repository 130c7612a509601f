// The pieces from which the tabs and the detail are put together.

import { entered, h } from "./dom.js";
import { number } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./dom.js").Leaf} Leaf */
/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./page.js").Selection} Selection */

const RELATED_ROWS = 8;

/** @param {string} tone A tone or a task's status. */
export function glyph(tone) {
  return h(`span.glyph.${tone}`);
}

/**
 * @param {string} tone
 * @param {string} text
 */
export function pill(tone, text) {
  return h(`span.pill.${tone}`, {}, glyph(tone), text);
}

/**
 * @param {[string, number][]} shares Each tone with its amount.
 * @param {number} total
 */
export function bar(shares, total) {
  const parts = shares.filter(([, amount]) => amount > 0);
  return h(
    "div.bar",
    {},
    parts.map(([tone, amount]) => h(`span.${tone}`, { style: { width: `${100 * Math.min(amount / total, 1)}%` } })),
  );
}

/**
 * @param {Child} left It is cut short if there is no room.
 * @param {Child} [right]
 */
export function line(left, right) {
  return h("div.line", {}, h("span.said", {}, left), h("span", {}, right));
}

/** @param {Child} text */
export function mono(text) {
  return h("span.mono", {}, text);
}

/**
 * @param {Page} page
 * @param {Selection} selection
 * @param {string} tone
 * @param {Child[]} lines
 */
export function row(page, selection, tone, ...lines) {
  const props = { type: "button", key: `${selection.type} ${selection.id}`, onclick: () => page.select(selection) };
  return h(tone === "refusal" ? "button.row.refusal" : "button.row", props, glyph(tone), h("div", {}, ...lines));
}

/**
 * @param {Page} page
 * @param {Selection["type"]} type
 * @param {string | number} id
 * @param {string} [text]
 */
export function link(page, type, id, text) {
  const name =
    type === "record" ? `#${number(Number(id))}` : type === "task" && page.player.outline.task(`${id}`)?.title;
  return h(
    "button.link",
    { type: "button", onclick: () => page.select({ type, id: `${id}` }) },
    text ?? (name || `${id}`),
  );
}

/**
 * @param {Child} text
 * @param {(event: Event) => unknown} onclick
 */
export function button(text, onclick) {
  return h("button", { type: "button", onclick }, text);
}

/**
 * @param {string} label
 * @param {string[][]} options Each value with its text.
 * @param {string} value
 * @param {(value: string) => void} choose
 */
export function menu(label, options, value, choose) {
  const onchange = (/** @type {Event} */ event) => choose(entered(event));
  const choices = options.map(([each, text]) => h("option", { key: each, value: each }, text));
  return h("select", { "aria-label": label, value, onchange }, choices);
}

/**
 * @param {string} label
 * @param {(text: string) => void} search
 */
export function searchBox(label, search) {
  const oninput = (/** @type {Event} */ event) => search(entered(event).trim().toLowerCase());
  return h("input", { type: "search", placeholder: label, "aria-label": label, maxlength: 200, oninput });
}

/**
 * @param {string} title
 * @param {Child[]} advice
 */
export function empty(title, ...advice) {
  return h("div.empty", {}, h("b", {}, title), h("p", {}, ...advice));
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function part(title, ...content) {
  return h("section.part", { key: title }, h("h3.label", {}, title), ...content);
}

/**
 * @template Item
 * @param {Page} page
 * @param {string} title
 * @param {Item[]} items
 * @param {(item: Item) => Leaf} row
 */
export function related(page, title, items, row) {
  const limit = page.choices.get(title) ?? RELATED_ROWS;
  const left = items.length - limit;
  const more = left > 0 && button(`Show more (${number(left)} left)`, () => page.choices.set(title, limit + 50));
  return items.length > 0 && part(title, h("div.history", {}, items.slice(0, limit).map(row)), more);
}

/**
 * @param {Page} page
 * @param {string} verb
 * @param {number} offset
 */
export function notYet(page, verb, offset) {
  return empty(
    `Not ${verb} by this point in the run`,
    button(`Go to #${number(offset)}`, () => page.go({}, offset)),
  );
}

/** @param {[string, Child][]} pairs Those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => (Array.isArray(value) ? value.length : value));
  return h(
    "dl.facts",
    { key: "facts" },
    known.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}
