// Tasks by status, and spend against a budget.

import { unitsOf } from "../model/run_state.js";
import { h } from "./dom.js";
import { counted, dollars, number, roughDollars } from "./format.js";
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
 * A budget in each of its units. One is `refusing` if it is what has turned the last call away.
 * @param {Budget | undefined} budget
 * @param {import("../model/run_state.js").RunState["shortfalls"]} [shortfalls]
 */
export function amountsOf(budget, shortfalls) {
  const needs = shortfalls?.get(budget?.scope ?? "")?.needs;
  return unitsOf(budget).map((unit) => {
    const [spent, limit] = [budget?.[`spent_${unit}`] ?? 0, budget?.[`limit_${unit}`] ?? null];
    return {
      unit,
      spent,
      limit,
      reserved: budget?.[`reserved_${unit}`] ?? 0,
      share: limit === null ? 0 : limit ? spent / limit : 1,
      refusing: needs !== undefined && limit !== null && spent + (needs[unit] ?? 0) > limit,
      spoken: unit === "tokens" ? (/** @type {number} */ tokens) => counted(tokens, "token") : roughDollars,
    };
  });
}

/**
 * @param {Budget | undefined} budget
 * @param {import("../model/run_state.js").RunState["shortfalls"]} shortfalls
 */
export function spendGauges(budget, shortfalls) {
  return amountsOf(budget, shortfalls).map((amounts) => {
    const { unit, spent, limit, spoken, refusing } = amounts;
    const figure = h("b", {}, unit === "tokens" && limit !== null ? number(spent) : spoken(spent));
    const words = h("span", {}, figure, limit === null ? " spent" : ` of ${spoken(limit)}`);
    const note = refusing && h("span.toned.trouble", {}, glyph("trouble"), "refusing work");
    return h("div.gauge", { key: unit }, h("div.figures", {}, words, note), spendBar(amounts));
  });
}

/** Empty where there is no limit. @param {ReturnType<typeof amountsOf>[0]} amounts */
export function spendBar({ spent, reserved, limit, share, refusing }) {
  if (limit === null) return bar([], 1);
  const tone = refusing || share >= 0.9 ? "trouble" : "work";
  return bar(
    [
      [tone, spent],
      [`${tone}.reserved`, reserved],
    ],
    limit,
  );
}

/** Exactly, in both units, and with the limits. @param {Budget | undefined} budget */
export function spentWords(budget) {
  if (!budget) return undefined;
  const { spent_microusd, limit_microusd, spent_tokens, limit_tokens } = budget;
  const money = dollars(spent_microusd) + (limit_microusd === null ? "" : ` of ${dollars(limit_microusd)}`);
  const tokens =
    limit_tokens === null
      ? counted(spent_tokens, "token")
      : `${number(spent_tokens)} of ${counted(limit_tokens, "token")}`;
  return spent_microusd || limit_microusd !== null || unitsOf(budget)[0] === "microusd"
    ? `${money} and ${tokens}`
    : tokens;
}
