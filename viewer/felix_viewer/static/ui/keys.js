// The keyboard, and the overlay that explains it.

import { isBacklog } from "./backlog.js";
import { byId, h, render } from "./dom.js";
import { glyph } from "./parts.js";

const LONG_STEP_RECORDS = 10;
/** @type {[string[], string][]} */
const KEYS = [
  [["Space"], "Play or pause"],
  [["←", "→"], "Step one record; ten with Shift"],
  [["T"], "Next trouble; previous with Shift"],
  [["−", "+"], "Slower, faster"],
  [["Home"], "Go to the start"],
  [["L", "End"], "Back to live"],
  [["G"], "Go to an offset or a time"],
  [["V"], "Stage or graph"],
  [["C"], "A backlog's changes"],
  [["N"], "Needs you"],
  [["I"], "Injection filter"],
  [["D"], "Detail of the record in the sentence"],
  [["1", "…", "7"], "Tabs"],
  [["/"], "Search the log"],
  [["Esc"], "Close"],
  [["?"], "This help"],
];
const LEGEND = [
  ["work", "Work under way"],
  ["done", "Work done"],
  ["message", "A message, or a wait for a person"],
  ["trouble", "Trouble that was handled: a lost agent, a failure, a conflict"],
  ["refusal", "A refusal: an attempt to go beyond a grant or a budget"],
];
const PLACES = [
  ["42", "An offset"],
  ["14:03:22", "A time of day"],
  ["1m30s", "A time into the run, also as 1:30"],
];

/**
 * @param {import("./page.js").Page} page
 * @param {import("./transport.js").Transport} transport
 * @param {import("./side.js").Side} side
 */
export function bindKeys(page, transport, side) {
  const { player } = page;
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  /** @type {Record<string, (shift: boolean) => unknown>} */
  const actions = {
    " ": () => transport.toggle(),
    arrowleft: (shift) => player.step(shift ? -LONG_STEP_RECORDS : -1),
    arrowright: (shift) => player.step(shift ? LONG_STEP_RECORDS : 1),
    t: (shift) => transport.seekTrouble(shift ? -1 : 1),
    "-": () => transport.changeSpeed(-1),
    "+": () => transport.changeSpeed(1),
    "=": () => transport.changeSpeed(1),
    home: () => page.go({}, 1),
    end: () => player.goLive(),
    l: () => player.goLive(),
    g: () => byId("go-to").focus(),
    v: () => page.show(page.view === "stage" && !page.conversation ? "graph" : "stage"),
    c: () => isBacklog(page) && page.show("changes"),
    n: () => page.needs && byId("needs").click(),
    i: () => side.toggleInjection(),
    d: () => byId("sentence").click(),
    "/": () => side.search(),
    escape: () => close(page),
    "?": () => help.showModal(),
    ...Object.fromEntries(side.names.map((name, at) => [at + 1, () => side.show(name)])),
  };

  addEventListener("pointerdown", () => Object.assign(page, { byKeyboard: false }), true);
  addEventListener("keydown", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    const key = event.key?.toLowerCase();
    if (key === "tab") page.byKeyboard = true;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (document.querySelector("dialog[open]")) return;
    if (target.matches("input, textarea, select")) return key === "escape" ? target.blur() : undefined;
    // What scrolls keeps the keys that scroll it, once the keyboard has put the focus there.
    if (page.byKeyboard && target.matches("#turns, #sheet") && [" ", "home", "end"].includes(key)) return;
    if (key === " " && target.matches("button, summary")) {
      if (page.byKeyboard) return;
      target.blur();
    }
    if (!Object.hasOwn(actions, key) || document.documentElement.dataset.screen !== "run") return;
    event.preventDefault();
    actions[key](event.shiftKey);
  });

  byId("show-help").onclick = () => help.showModal();
  help.onclick = (event) => {
    if (event.target === help) help.close();
  };
  render(help, helpSheet());
}

/** Whatever was opened over the rest. @param {import("./page.js").Page} page */
function close(page) {
  if (page.selection) page.select(null);
  else if (page.topic) page.go({ topic: null });
  else if (page.injection !== null) page.go({ injection: null });
  else if (page.view === "needs") page.show("stage");
}

function helpSheet() {
  const table = (/** @type {string} */ title, /** @type {import("./dom.js").Child[][]} */ rows) => [
    h("h3.label", {}, title),
    h(
      "dl",
      {},
      rows.flatMap(([term, meaning]) => [h("dt", {}, term), h("dd", {}, meaning)]),
    ),
  ];
  const keys = KEYS.map(([names, meaning]) => [names.map((key) => (key === "…" ? key : h("kbd", {}, key))), meaning]);
  const marks = LEGEND.map(([tone, meaning]) => [glyph(tone), meaning]);
  const places = PLACES.map(([example, meaning]) => [h("code", {}, example), meaning]);
  return h(
    "form",
    { method: "dialog" },
    h("header", {}, h("h2", {}, "Keys and legend"), h("button", {}, "Close")),
    h("div", {}, table("Keys", keys)),
    h("div", {}, table("Marks", marks), table("Go to takes", places)),
  );
}
