// An item of memory: on the Memory screen, and in a record that recalled it.

import { h } from "./dom.js";
import { clock, date } from "./format.js";
import { mono, pill } from "./parts.js";

/**
 * @param {Record<string, any>} item
 * @param {boolean} mayOpenRuns Only an admin can.
 * @param {import("./dom.js").Child} [actions]
 */
export function remembered({ id, text, kind, author, run, time_ms, untrusted }, mayOpenRuns, actions) {
  const origin = run && [" in ", mayOpenRuns ? h("a", { href: `#${new URLSearchParams({ run })}` }, run) : run];
  return h(
    "article.remembered",
    { key: id },
    h("p.words", {}, text),
    h(
      "footer",
      {},
      h(
        "div.origin",
        {},
        h("p.muted", {}, author, origin, ` · ${date(time_ms)}, ${clock(time_ms)} · `, mono(id)),
        kind !== "note" && h("span.pill", {}, kind === "procedure" ? "Procedure" : "Conversation"),
        untrusted && pill("trouble", "Written after untrusted text"),
      ),
      actions,
    ),
  );
}
