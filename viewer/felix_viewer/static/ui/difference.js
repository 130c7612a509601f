// The difference between two texts: line by line, and within the lines that changed word by word.

/** @typedef {["same" | "removed" | "added" | "heading", string]} Change */
/** @typedef {{change: Change[0], pieces: [changed: boolean, text: string][]}} Line */

/** Where more pairs than this differ, they are shown as replaced outright. */
const COMPARED_PAIRS = 4_000_000;
const WORD = /[\p{L}\p{N}_]+|[^\S\n]+|./gsu;
/** Lines that have less than this in common are other lines, and marks would only be noise. */
const LEAST_IN_COMMON = 0.3;
const PATCH_HEADING = /^(diff --git |@@|\*\*\* |(new|deleted) file mode |rename |Binary files )/;
const PATCH_NOISE = /^(index |similarity index |(---|\+\+\+) ("?[ab]\/|\/dev\/null))/;

/**
 * @param {string} before
 * @param {string} after
 */
export function difference(before, after) {
  const [old, next] = [before, after].map((text) => (text ? text.replace(/\r?\n$/, "").split(/\r?\n/) : []));
  return compare(old, next);
}

/**
 * The changes in git's patch, or in Codex's.
 * @param {string} patch
 * @returns {Change[]}
 */
export function patchChanges(patch) {
  let inHeader = false;
  return patch
    .trimEnd()
    .split("\n")
    .flatMap((line) => {
      inHeader = line.startsWith("diff --git ") || (inHeader && !line.startsWith("@@"));
      if (inHeader && PATCH_NOISE.test(line)) return [];
      if (PATCH_HEADING.test(line)) return marked("heading", [line.replace(/^diff --git a\/(.*) b\/\1$/, "$1")]);
      const change = /** @type {const} */ ({ "-": "removed", "+": "added", " ": "same" })[line[0]];
      return marked(change ?? "same", [change ? line.slice(1) : line]);
    });
}

/**
 * @param {Change[]} changes
 * @returns {Line[]}
 */
export function withWordsMarked(changes) {
  /** @type {Line[]} */
  const lines = changes.map(([change, text]) => ({ change, pieces: [[false, text]] }));
  const endOf = (/** @type {Change[0]} */ change, /** @type {number} */ at) => {
    while (changes[at]?.[0] === change) at++;
    return at;
  };
  for (let first = 0; first < changes.length; ) {
    const middle = endOf("removed", first);
    const end = middle > first ? endOf("added", middle) : middle;
    if (end > middle) markWords(lines.slice(first, middle), lines.slice(middle, end));
    first = Math.max(end, first + 1);
  }
  return lines;
}

/**
 * @param {Line[]} removed
 * @param {Line[]} added
 */
function markWords(removed, added) {
  const [old, next] = [removed, added].map((lines) => lines.map(({ pieces }) => pieces[0][1]).join("\n"));
  const words = compare(old.match(WORD) ?? [], next.match(WORD) ?? []);
  const count = (/** @type {Change[0]} */ wanted) =>
    words.filter(([change, word]) => change === wanted && word.trim()).length;
  if (count("same") < LEAST_IN_COMMON * (count("same") + Math.min(count("removed"), count("added")))) return;
  for (const lines of [removed, added]) {
    let at = 0;
    for (const line of lines) line.pieces = [];
    for (const [change, word] of words.filter(([each]) => each === "same" || each === lines[0].change)) {
      const [changed, last] = [change !== "same", lines[at].pieces.at(-1)];
      if (word === "\n") at++;
      else if (last?.[0] === changed) last[1] += word;
      else lines[at].pieces.push([changed, word]);
    }
  }
}

/**
 * @param {string[]} old
 * @param {string[]} next
 */
function compare(old, next) {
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
