// Tasks by status, and spend against a budget.

import { h } from "./dom.js";
import { counted, number, roughDollars } from "./format.js";
import { bar, glyph } from "./parts.js";

/** @typedef {import("../model/picture.js").Status} Status */
/** @typedef {import("../model/picture.js").Pot} Pot */

/** @type {Status[]} */
const ORDER = ["done", "claimed", "ready", "blocked", "dead", "cancelled"];

/** @param {Record<Status, number>} counts */
export function taskBar(counts) {
  const total = ORDER.reduce((sum, status) => sum + counts[status], 0);
  return bar(
    ORDER.map((status) => [status, counts[status]]),
    total,
  );
}

/** @param {Record<Status, number>} counts */
export function taskFigures(counts) {
  const shown = ORDER.filter((status, at) => at < 3 || counts[status]);
  return h(
    "div.figures",
    {},
    shown.map((status) => h("span", {}, glyph(status), h("b", {}, number(counts[status])), ` ${status}`)),
  );
}

/**
 * The unit to show a pot in is that of its limit, or else the one that it has spent.
 * @param {Pot | undefined} pot
 */
export function amountsOf(pot) {
  const inTokens =
    pot && pot.limit_microusd === null && (pot.limit_tokens !== null || (pot.spent_tokens && !pot.spent_microusd));
  const unit = inTokens ? "tokens" : "microusd";
  return {
    spent: pot?.[`spent_${unit}`] ?? 0,
    reserved: pot?.[`reserved_${unit}`] ?? 0,
    limit: pot?.[`limit_${unit}`] ?? null,
    spoken: inTokens ? (/** @type {number} */ tokens) => counted(tokens, "token") : roughDollars,
  };
}

/** @param {Pot | undefined} pot */
export function spendFigure(pot) {
  const { spent, limit, spoken } = amountsOf(pot);
  return h(
    "div.figures",
    {},
    h("span", {}, h("b", {}, spoken(spent)), limit === null ? " spent" : ` of ${spoken(limit)}`),
  );
}

/** Empty where there is no limit. @param {Pot | undefined} pot */
export function spendBar(pot) {
  const { spent, reserved, limit } = amountsOf(pot);
  if (limit === null) return bar([], 1);
  const tone = spent >= 0.9 * limit ? "trouble" : "work";
  return bar(
    [
      [tone, spent],
      [`${tone}.reserved`, reserved],
    ],
    limit,
  );
}
