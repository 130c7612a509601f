// Reads what is typed into "Go to".

import { clock, duration, number } from "./format.js";

const UNIT_MS = { ms: 1, s: 1000, m: 60_000, min: 60_000, h: 3_600_000 };
const SPAN = /(\d+(?:\.\d+)?)\s*(ms|s|min|m|h)\s*/g;

/**
 * @param {string} typed An offset, a time of day, a date with a time, or a time into the run.
 * @param {import("../model/outline.js").Outline} outline
 * @returns {number | string} The offset, or what is wrong.
 */
export function offsetFor(typed, outline) {
  const text = typed.trim().toLowerCase();
  const [startMs, endMs] = [outline.time[1], outline.time[outline.head]];
  if (/^#?(\d+|\d{1,3}(,\d{3})+)$/.test(text)) {
    const offset = Number(text.replace(/\D/g, ""));
    return offset >= 1 && offset <= outline.head ? offset : `Offsets go from 1 to ${number(outline.head)}.`;
  }
  const readings = [instantFor(text, startMs), startMs + elapsedFor(text)].filter((each) => !Number.isNaN(each));
  if (!readings.length) return `Type an offset such as 42, a time such as ${clock(startMs)}, or 90s into the run.`;
  // The clock shows whole seconds, so the run's first and last count in full.
  const timeMs = readings.find((each) => each > startMs - 1000 && each < endMs + 1000);
  if (timeMs !== undefined) return outline.offsetAtTime(timeMs);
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
 * @param {string} text
 * @param {number} startMs
 */
function instantFor(text, startMs) {
  if (/^\d{4}-\d\d-\d\d[t ]\d/.test(text)) return Date.parse(text.toUpperCase().replace(" ", "T"));
  const time = /^([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,3}))?)?$/.exec(text);
  if (!time) return Number.NaN;
  const [, hours, minutes, seconds, fraction = ""] = time;
  const day = new Date(startMs);
  day.setHours(Number(hours), Number(minutes), Number(seconds ?? 0), Number(fraction.padEnd(3, "0")));
  if (startMs - day.getTime() >= (seconds ? 1000 : 60_000)) day.setDate(day.getDate() + 1);
  return Math.max(day.getTime(), startMs);
}
