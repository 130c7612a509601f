import { h } from "./dom.js";
import { button, part } from "./parts.js";
import { recordRow } from "./record_row.js";

const PAGE_RECORDS = 25;

/**
 * The records about one thing up to the playhead, a page at a time.
 * @param {import("./page.js").Page} page
 * @param {{task?: string, agent?: string, key?: string}} filter
 */
export function history(page, filter) {
  const { outline, offset } = page.player;
  const from = Math.min(page.choices.get("history") ?? offset, offset);
  const offsets = outline.find(filter, { from, limit: PAGE_RECORDS + 1 });
  const rows = offsets.slice(0, PAGE_RECORDS).map((at) => recordRow(page, at));
  const older =
    offsets.length > PAGE_RECORDS && button("Older", () => page.choices.set("history", offsets[PAGE_RECORDS]));
  const newest = from < offset && button("Newest", () => page.choices.set("history", Infinity));
  return rows.length > 0 && part("History", h("div.history", {}, rows), h("div.badges", {}, older, newest));
}
