// Numbers, money and times as people read them.

const NUMBERS = new Intl.NumberFormat("en-US");
const DOLLARS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 6 });
const CENTS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const NAMES_LISTED = 5;

/** @param {number} value */
export function number(value) {
  return NUMBERS.format(value);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Exact to the micro-dollar. @param {number} microusd */
export function dollars(microusd) {
  return DOLLARS.format(microusd / 1e6);
}

/**
 * @param {number} amount
 * @param {string} unit `microusd` or `tokens`.
 */
export function exactly(amount, unit) {
  return unit === "tokens" ? counted(amount, "token") : dollars(amount);
}

/** To the cent, or below a dollar to a hundredth of one. @param {number} microusd */
export function roughDollars(microusd) {
  if (microusd >= 1e6) return CENTS.format(microusd / 1e6);
  return dollars(microusd < 100 ? microusd : Math.round(microusd / 100) * 100);
}

/** @param {import("../model/outline.js").LogRecord} record A model call, or its settlement. */
export function costOf({ microusd, estimate, meta }) {
  if (microusd === undefined) return "cost unknown";
  return meta?.priced === false && !microusd ? "no known price" : `${estimate ? "about " : ""}${dollars(microusd)}`;
}

/** In the browser's time zone. @param {number} timeMs */
export function clock(timeMs) {
  return CLOCK.format(timeMs);
}

/** @param {number} timeMs */
export function preciseClock(timeMs) {
  return `${clock(timeMs)}.${String(timeMs % 1000).padStart(3, "0")}`;
}

/** @param {number} timeMs */
export function date(timeMs) {
  return DATE.format(timeMs);
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  if (ms < 60_000) return `${Math.round(ms / 100) / 10} s`;
  const minutes = Math.round(ms / 60_000);
  return minutes < 60 ? `${minutes} min` : `${Math.round(minutes / 6) / 10} h`;
}

/** @param {string[]} names */
export function listed(names) {
  const more = names.length - NAMES_LISTED;
  return names.slice(0, NAMES_LISTED).join(", ") + (more > 0 ? ` and ${number(more)} more` : "");
}

/** The start of a text, on one line. @param {string} text */
export function excerpt(text, limitChars = 160) {
  const line = text.replace(/\s+/g, " ").trim();
  const start = [...line.slice(0, 2 * limitChars + 1)];
  return start.length <= limitChars ? line : `${start.slice(0, limitChars - 1).join("")}…`;
}
