// What a tool is asked to do: each argument under its name, a text as it would be typed, and an edit as a difference.

import { difference, patchChanges } from "./difference.js";
import { diffBlock } from "./diffs.js";
import { h } from "./dom.js";
import { folded } from "./folds.js";
import { parsed, spelledValue } from "./json_text.js";

/** @typedef {import("./choices.js").Choices} Choices */
/** @typedef {import("./dom.js").Leaf} Leaf */

/** The names that the workspace's tools and the hosts' give to what is replaced, and to what replaces it. */
const EDITS = [
  ["old", "new"],
  ["old_string", "new_string"],
  ["old_str", "new_str"],
  ["oldText", "newText"],
];
const CONTENTS = ["text", "content", "file_text"];
const PATCH = /^(\*\*\* Begin Patch|diff --git )/;
const INLINE_CHARS = 200;

/**
 * @param {Choices} choices
 * @param {string} name It must stand for this call.
 * @param {string} text
 * @param {number} lines How many of each argument show at first.
 */
export function toolArguments(choices, name, text, lines) {
  const fields = choices.once(`${name} fields`, () => parsed(text));
  return h(
    "div.arguments",
    { key: name },
    fields ? ofFields(choices, name, fields, lines) : long(choices, name, text, lines),
  );
}

/**
 * @param {Choices} choices
 * @param {string} name
 * @param {Record<string, any>} fields
 * @param {number} lines
 * @returns {Leaf[]}
 */
function ofFields(choices, name, fields, lines) {
  const [old, next] = editIn(fields) ?? [];
  const isWrite = !old && ("path" in fields || "file_path" in fields);
  const others = Object.entries(fields).filter(([field]) => field !== old && field !== next);
  const shown = others.flatMap(([field, value]) => {
    const own = `${name} ${field}.`;
    if (Array.isArray(value) && value.length && value.every(editIn))
      return value.flatMap((edit, at) => ofFields(choices, `${own}${at}`, edit, lines));
    if (isWrite && CONTENTS.includes(field) && typeof value === "string" && value)
      return diffBlock(choices, own, () => difference("", value), lines);
    const text = spelledValue(value);
    const inline = text.length <= INLINE_CHARS && !text.includes("\n");
    const content = inline ? h("code", {}, text || h("i.muted", {}, "empty")) : long(choices, own, text, lines);
    return h(
      inline ? "p.argument" : "div",
      { key: own },
      h("span.muted", {}, `${field.replaceAll("_", " ")} `),
      content,
    );
  });
  return [...shown, old && diffBlock(choices, `${name} edit`, () => difference(fields[old], fields[next]), lines)];
}

/** @param {any} fields */
function editIn(fields) {
  return EDITS.find((pair) => pair.every((field) => typeof fields?.[field] === "string"));
}

/**
 * @param {Choices} choices
 * @param {string} name
 * @param {string} text
 * @param {number} lines
 */
function long(choices, name, text, lines) {
  return PATCH.test(text)
    ? diffBlock(choices, name, () => patchChanges(text), lines)
    : folded(choices, name, text, { lines });
}
