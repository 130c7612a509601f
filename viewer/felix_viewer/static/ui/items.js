// Items of memory, as a record that recalled them holds them.

import { h } from "./dom.js";
import { clock, date } from "./format.js";
import { mono, part, pill } from "./parts.js";

/** @typedef {Record<string, any>} Item */

/** What sets an item apart from a plain note. @param {Item} item */
export function itemKind({ kind, untrusted }) {
  return [
    kind !== "note" && h("span.pill", {}, kind === "procedure" ? "Procedure" : "Conversation"),
    untrusted && pill("trouble", "Written after untrusted text"),
  ];
}

/** @param {Item[]} items */
export function recalledPart(items) {
  const shown = items.map((item) =>
    h(
      "article.remembered",
      { key: item.id },
      h("p.words", {}, item.text),
      h(
        "footer",
        {},
        h(
          "p.muted",
          {},
          item.author,
          item.run && ` in ${item.run}`,
          ` · ${date(item.time_ms)}, ${clock(item.time_ms)} · `,
          mono(item.id),
        ),
        itemKind(item),
      ),
    ),
  );
  return items.length > 0 && part("Recalled", h("div.card", {}, shown));
}
