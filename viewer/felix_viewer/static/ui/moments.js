// Reads what is typed into "Go to".

import { clock, duration, number } from "./format.js";

const UNIT_MS = { ms: 1, s: 1000, m: 60_000, min: 60_000, h: 3_600_000 };
const SPAN = /(\d+(?:\.\d+)?)\s*(ms|s|min|m|h)\s*/g;
const TIME = /^(?:(.*\d{4}.*?)[t,\s]+)?((?:[01]?\d|2[0-3]):[0-5]\d)(?::([0-5]\d)(?:\.(\d{1,3}))?)?(z|[+-]\d\d:\d\d)?$/;
const DAY_MS = 86_400_000;

/**
 * @param {string} typed An offset, a time of day, a date with a time, or a time into the run.
 * @param {import("../model/outline.js").Outline} outline
 * @returns {number | string} The offset, or what is wrong.
 */
export function offsetFor(typed, outline) {
  const text = typed.trim().toLowerCase();
  const [startMs, endMs] = [outline.time[1], outline.time[outline.head]];
  // A row's whole line may have been copied.
  const [, digits] = /^#?(\d{1,3}(?:,\d{3})+|\d+)$/.exec(text) ?? /^#([\d,]+)\s/.exec(text) ?? [];
  if (digits) {
    const offset = Number(digits.replaceAll(",", ""));
    return offset >= 1 && offset <= outline.head ? offset : `Offsets go from 1 to ${number(outline.head)}.`;
  }
  const elapsedMs = startMs + elapsedFor(text);
  const readings = [...periodsFor(text, startMs, endMs), ...(Number.isNaN(elapsedMs) ? [] : [[elapsedMs, elapsedMs]])];
  if (!readings.length) return `Type an offset such as 42, a time such as ${clock(startMs)}, or 90s into the run.`;
  const within = readings.filter(([first, last]) => last >= startMs && first < endMs + 1000);
  // A run may last for days, and then the day that is meant is one on which something happened at that time.
  const [, lastMs] =
    within.find(([first, last]) => outline.time[outline.offsetAtTime(last)] >= first) ?? within[0] ?? [];
  if (lastMs !== undefined) return outline.offsetAtTime(lastMs);
  return `The run goes from ${clock(startMs)} to ${clock(endMs)}, which is ${duration(endMs - startMs)}.`;
}

/** `1m30s`, or `1:30` as on the timeline. @param {string} text */
function elapsedFor(text) {
  if (/^\+?\d+(:[0-5]\d){1,2}(\.\d+)?$/.test(text)) {
    return 1000 * text.split(":").reduce((sum, part) => 60 * sum + Number(part), 0);
  }
  const spans = [...text.matchAll(SPAN)];
  if (!spans.length || !/^\+?$/.test(text.replace(SPAN, ""))) return Number.NaN;
  return spans.reduce((sum, [, count, unit]) => sum + Number(count) * UNIT_MS[/** @type {"s"} */ (unit)], 0);
}

/**
 * The first and the last millisecond of each period that a time may name. The log shows whole seconds, so that a time
 * which is copied from it stands for all of its second.
 * @param {string} text
 * @param {number} startMs
 * @param {number} endMs
 */
function periodsFor(text, startMs, endMs) {
  const [, day, time, seconds, fraction, zone] = TIME.exec(text) ?? [];
  if (!time) return [];
  const lengthMs = fraction ? 10 ** (3 - fraction.length) : 1000;
  const [hours, minutes] = time.split(":").map(Number);
  const at = (/** @type {Date} */ date) =>
    date.setHours(hours, minutes, Number(seconds ?? 0), Number((fraction ?? "").padEnd(3, "0")));
  const starts = [];
  if (zone) starts.push(Date.parse(text.toUpperCase().replace(" ", "T")));
  else if (day) starts.push(at(new Date(/^\d{4}-\d\d-\d\d$/.test(day) ? `${day}T12:00` : day)));
  else
    for (const date = new Date(startMs); at(date) < endMs + 2 * DAY_MS; date.setDate(date.getDate() + 1))
      starts.push(date.getTime());
  // The minute in which the run began means its start.
  const firstOf = (/** @type {number} */ ms) => (!seconds && ms < startMs && startMs - ms < 60_000 ? startMs : ms);
  return starts
    .filter((ms) => !Number.isNaN(ms))
    .map(firstOf)
    .map((ms) => [ms, ms + (seconds ? lengthMs - 1 : 0)]);
}
