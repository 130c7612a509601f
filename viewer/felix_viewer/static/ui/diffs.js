// A difference as the page shows it.

import { withWordsMarked } from "./difference.js";
import { h } from "./dom.js";
import { counted } from "./format.js";

/** @typedef {import("./difference.js").Change} Change */

const CONTEXT_LINES = 3;
const TAGS = { same: "span", removed: "del", added: "ins", heading: "b" };

/**
 * @param {import("./choices.js").Choices} choices
 * @param {string} name It must stand for the two texts.
 * @param {() => Change[]} compare
 * @param {number} lines How many show at first.
 */
export function diffBlock(choices, name, compare, lines) {
  const limit = choices.get(name) ?? lines;
  return choices.once(`${name} ${limit}`, () => {
    const all = choices.once(name, () => nearChanges(compare()));
    const shown = withWordsMarked(all.slice(0, limit)).map(({ change, pieces }) =>
      h(TAGS[change], {}, ...pieces.map(([changed, text]) => (changed ? h("mark", {}, text) : text))),
    );
    const onclick = () => choices.set(name, Math.max(5 * limit, 1000));
    const more = `Show more (${counted(all.length - limit, "line")} left)`;
    return h(
      "div.output.diff",
      { key: name },
      shown,
      all.length > limit && h("button.link.unfold", { type: "button", onclick }, more),
    );
  });
}

/**
 * @param {Change[]} changes
 * @returns {Change[]}
 */
function nearChanges(changes) {
  const near = changes.map((_, at) =>
    changes.slice(Math.max(at - CONTEXT_LINES, 0), at + CONTEXT_LINES + 1).some(([change]) => change !== "same"),
  );
  if (!near.includes(true)) return changes;
  return changes.flatMap((change, at) => (near[at] ? [change] : near[at - 1] === false ? [] : [["same", "⋯"]]));
}
