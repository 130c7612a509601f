// A long text shows its start, and unfolds when it is asked to.

import { h } from "./dom.js";
import { counted } from "./format.js";

/** @typedef {import("./choices.js").Choices} Choices */
/** @typedef {import("./dom.js").Leaf} Leaf */
/**
 * @typedef {object} Fold
 * @property {number} lines How many show while it is folded.
 * @property {boolean} [prose] It is someone's words, and not a program's.
 * @property {boolean} [keepEnd] A program says what went wrong at the end.
 */

const LINE_CHARS = 110;
const END_LINES = 4;
const UNFOLDED_CHARS = 100_000;
const FENCE = /^(```.*\n(?:(?!```).*\n)*```)$\n?/m;

/**
 * @param {Choices} choices
 * @param {string} name
 * @param {string} text
 * @param {Fold} fold
 * @returns {Leaf}
 */
export function folded(choices, name, text, { lines, prose = false, keepEnd = false }) {
  if (!text) return undefined;
  const limit = choices.get(name);
  const start = text
    .slice(0, limit || lines * LINE_CHARS)
    .split("\n", limit ? undefined : lines)
    .join("\n");
  const end =
    keepEnd && !limit
      ? text
          .slice(-END_LINES * LINE_CHARS)
          .trimEnd()
          .split("\n")
          .slice(-END_LINES)
          .join("\n")
      : "";
  const left = text.length - start.length - end.length;
  const toggle = (/** @type {string} */ label, /** @type {number} */ next) =>
    h("button.link.unfold", { type: "button", key: "unfold", onclick: () => choices.set(name, next) }, label);
  const block = (/** @type {Leaf[]} */ ...content) => h(prose ? "div.prose" : "div.output", { key: name }, content);
  // Nothing is gained by hiding less than the button takes.
  if (left < LINE_CHARS) return block(...paragraphs(text, prose), Boolean(limit) && toggle("Fold", 0));
  const all = !limit && text.length <= UNFOLDED_CHARS;
  const more = `Show ${all ? "all" : "more"} (${counted(left, "more character")})`;
  return block(
    ...paragraphs(start, prose),
    toggle(more, 5 * (limit ?? 0) || UNFOLDED_CHARS),
    ...paragraphs(end, prose),
  );
}

/**
 * Markdown stays as it was typed. Only its blocks of code get a font of their own.
 * @param {string} text
 * @param {boolean} prose
 */
function paragraphs(text, prose) {
  return (prose ? text.split(FENCE) : ["", text]).map((piece, at) => piece && h(at % 2 ? "pre" : "p", {}, piece));
}
