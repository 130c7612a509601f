// Tasks by status, and spend against a budget.

import { h } from "./dom.js";
import { counted, number, roughDollars } from "./format.js";
import { bar, glyph } from "./parts.js";

/** @typedef {import("../model/run_state.js").Status} Status */
/** @typedef {import("../model/run_state.js").Budget} Budget */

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
 * The unit to show a budget in is that of its limit, or else the one that it has spent.
 * @param {Budget | undefined} budget
 */
export function amountsOf(budget) {
  const inTokens =
    budget &&
    budget.limit_microusd === null &&
    (budget.limit_tokens !== null || (budget.spent_tokens && !budget.spent_microusd));
  const unit = inTokens ? "tokens" : "microusd";
  return {
    spent: budget?.[`spent_${unit}`] ?? 0,
    reserved: budget?.[`reserved_${unit}`] ?? 0,
    limit: budget?.[`limit_${unit}`] ?? null,
    spoken: inTokens ? (/** @type {number} */ tokens) => counted(tokens, "token") : roughDollars,
  };
}

/** @param {Budget | undefined} budget */
export function spendFigure(budget) {
  const { spent, limit, spoken } = amountsOf(budget);
  return h(
    "div.figures",
    {},
    h("span", {}, h("b", {}, spoken(spent)), limit === null ? " spent" : ` of ${spoken(limit)}`),
  );
}

/** Empty where there is no limit. @param {Budget | undefined} budget */
export function spendBar(budget) {
  const { spent, reserved, limit } = amountsOf(budget);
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
