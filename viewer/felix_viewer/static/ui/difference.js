// The difference between two texts, line by line.

/** @typedef {["same" | "removed" | "added", string]} Change */

/** Where more pairs of lines than this differ, they are shown as replaced outright. */
const COMPARED_PAIRS = 4_000_000;

/**
 * @param {string} before
 * @param {string} after
 * @returns {Change[]}
 */
export function difference(before, after) {
  const [old, next] = [before, after].map((text) => (text ? text.split(/\r?\n/) : []));
  const shorter = Math.min(old.length, next.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === next[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === next.at(-1 - tail)) tail++;
  return [
    ...marked("same", old.slice(0, head)),
    ...align(old.slice(head, old.length - tail), next.slice(head, next.length - tail)),
    ...marked("same", old.slice(old.length - tail)),
  ];
}

/**
 * @param {Change[0]} change
 * @param {string[]} lines
 * @returns {Change[]}
 */
function marked(change, lines) {
  return lines.map((text) => [change, text]);
}

/**
 * Keeps a longest common subsequence.
 * @param {string[]} old
 * @param {string[]} next
 */
function align(old, next) {
  if (old.length * next.length > COMPARED_PAIRS) return [...marked("removed", old), ...marked("added", next)];
  const width = next.length + 1;
  const common = new Uint16Array((old.length + 1) * width);
  for (let row = old.length - 1; row >= 0; row--) {
    for (let column = next.length - 1; column >= 0; column--) {
      const at = row * width + column;
      common[at] =
        old[row] === next[column] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  /** @type {Change[]} */
  const changes = [];
  let [row, column] = [0, 0];
  while (row < old.length && column < next.length) {
    const at = row * width + column;
    if (old[row] === next[column]) {
      changes.push(["same", old[row++]]);
      column++;
    } else if (common[at + width] >= common[at + 1]) changes.push(["removed", old[row++]]);
    else changes.push(["added", next[column++]]);
  }
  return [...changes, ...marked("removed", old.slice(row)), ...marked("added", next.slice(column))];
}
