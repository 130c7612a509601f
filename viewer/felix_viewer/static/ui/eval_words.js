// What a result of an eval says, in words.

import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { pill } from "./parts.js";

/** @typedef {Record<string, any>} Answer */

const DIGEST_CHARS = 7;
/** @type {Record<string, string>} */
const VERDICT_TONES = {
  "a is better": "work",
  "b is better": "work",
  "canary is better": "done",
  "stable is better": "trouble",
};

/** What was evaluated. @param {Answer} result */
export function subject({ target, version, digest }) {
  return [target, version === null ? digest.slice(0, DIGEST_CHARS) : `v${version}`].join(" ").trim();
}

/** @param {Answer} totals */
export function passes({ passed, total, errors }) {
  return `${number(passed)} of ${number(total)} passed${errors ? `, ${counted(errors, "error")}` : ""}`;
}

/** @param {Answer} result */
export function isBelowFloor({ adversarial }) {
  return Boolean(adversarial) && adversarial.passed / adversarial.total < adversarial.floor;
}

/** To two places, but never rounded to the perfect 1 or to 0. @param {number} value */
export function score(value) {
  return (value > 0 && value < 1 ? Math.min(Math.max(value, 0.01), 0.99) : value).toFixed(2);
}

/** @param {Answer} difference */
export function verdict({ verdict }) {
  const words = verdict.replace(/^./, (/** @type {string} */ first) => first.toUpperCase());
  return pill(Object.hasOwn(VERDICT_TONES, verdict) ? VERDICT_TONES[verdict] : "ready", words);
}

/**
 * @param {Answer} result One that has a `difference`.
 * @param {import("./dom.js").Child} [sides]
 */
export function differenceLine({ id, kind, difference }, sides) {
  const { cases, mean, low, high } = difference;
  const [which, noun] = kind === "replay" ? ["Canary less stable", "turn"] : ["B less A", "case"];
  const figures = `${which}: ${signed(mean)} (95% interval ${signed(low)} to ${signed(high)}) over ${counted(cases, noun)}`;
  return h("p.margin", { key: `verdict ${id}` }, verdict(difference), sides, cases > 0 && h("span.muted", {}, figures));
}

/** A third place shows on which side of zero a small value is. @param {number} value */
function signed(value) {
  const size = Math.abs(value);
  return `${value < 0 ? "−" : value > 0 ? "+" : ""}${size.toFixed(size && size < 0.01 ? 3 : 2)}`;
}
