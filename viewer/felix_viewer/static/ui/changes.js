// A backlog in columns, from waiting to landed.

import { unfinishedNeeds } from "../model/blockers.js";
import { ABOUT, changeOf, entryOf, isRequeued, SETBACKS, spentOn, standingOf } from "./backlog.js";
import { h } from "./dom.js";
import { counted, listed, number, roughDollars } from "./format.js";
import { button, empty, glyph, mono } from "./parts.js";
import { BACKLOG } from "./sentences.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./backlog.js").Change} Change */
/** @typedef {import("./choices.js").Choices} Choices */

const CARDS_SHOWN = 50;
const CARD_MARGIN_PX = 8;
const NO_RUNNER = "No runner is at work on it. Run its command again to go on.";
/** @type {Record<string, string[]>} */
const COLUMNS = {
  Waiting: ["waiting"],
  Coding: ["coding"],
  Checking: ["checking"],
  Review: ["reviewing", "approving"],
  Merging: ["merging"],
  Landed: ["landed"],
  "Not landed": ["failed", "skipped"],
};

/**
 * @param {Page} page
 * @param {Choices} choices How far each column is unfolded, which lasts from one selection to the next.
 */
export function changesSheet(page, choices) {
  const about = entryOf(page, ABOUT);
  if (!about) {
    const waits = page.player.runState.board.has(ABOUT);
    return waits
      ? empty("Loading…")
      : empty("No backlog by this point in the run", h("code", {}, "agents-run backlog"), " starts one.");
  }
  /** @type {string[]} */
  const ids = Array.isArray(about.changes) ? about.changes : [];
  const changes = ids.flatMap((id) => changeOf(page, id) ?? []);
  const landed = changes.filter(({ status }) => status === "landed").length;
  const isLeft = (/** @type {Change} */ change) => change.status === "open" || isRequeued(page, change);
  const idle = changes.some(isLeft) && page.player.runState.agents.get(BACKLOG)?.presence !== "present";
  const notes = [...Object.values(about.notes ?? {}), ...(idle ? [NO_RUNNER] : [])];
  const columns = Object.entries(COLUMNS).map(([title, stages]) => {
    const own = changes.filter(({ status, stage }) => stages.includes(status === "open" ? stage : status));
    return (own.length > 0 || title !== "Not landed") && column(page, choices, title, own);
  });
  return h(
    "div.changes",
    { key: "changes" },
    h(
      "header",
      {},
      h("h1", {}, `${number(landed)} of ${counted(ids.length, "change")} landed on `, mono(`${about.branch}`)),
      notes.map((note) => h("p.toned.trouble", {}, `${note}`)),
    ),
    h("div.columns", {}, columns),
  );
}

/**
 * @param {Page} page
 * @param {Choices} choices
 * @param {string} title
 * @param {Change[]} changes
 */
function column(page, choices, title, changes) {
  const limit = choices.get(title) ?? CARDS_SHOWN;
  const more = button(`Show more (${number(changes.length - limit)} left)`, () => choices.set(title, 5 * limit));
  return h(
    changes.length ? "section.column" : "section.column.bare",
    { key: title, "aria-label": title },
    h("h2.label", {}, title, " ", h("span.count", {}, number(changes.length))),
    changes.slice(0, limit).map((change) => card(page, change)),
    changes.length > limit && more,
  );
}

/**
 * @param {Page} page
 * @param {Change} change
 */
function card(page, change) {
  const { id, title, rounds, commit } = change;
  const spent = spentOn(page, change);
  const facts = [rounds > 1 && `round ${rounds}`, spent > 0 && roughDollars(spent), commit?.slice(0, 7)];
  const [tone, note] = noteOn(page, change);
  const selected = page.selection?.type === "change" && page.selection.id === id;
  const onclick = () => page.go({ selection: { type: "change", id } });
  return h(
    "button.change",
    { type: "button", key: id, onclick, "aria-current": selected && "true" },
    h("span.title", {}, glyph(standingOf(change)[0]), h("span", {}, title)),
    h(
      "span.muted",
      {},
      mono(id),
      facts.map((fact) => fact && ` · ${fact}`),
    ),
    note && h(`span.toned.${tone}`, {}, note),
  );
}

/**
 * @param {Page} page
 * @param {Change} change
 */
function noteOn(page, change) {
  const [{ runState }, { id, status, stage, setback }] = [page.player, change];
  if (isRequeued(page, change)) return ["muted", "requeued for the next run"];
  if (status === "skipped" || stage === "approving") return standingOf(change);
  if (setback) return ["trouble", `${status === "open" ? "before: " : ""}${SETBACKS[setback.kind] ?? setback.kind}`];
  const needs = status === "open" && runState.status(id) ? unfinishedNeeds(runState, id) : [];
  return ["muted", needs.length ? `after ${listed(needs)}` : ""];
}

/** Sideways only, since on a phone the page is on its way down to the detail. Says whether there was a card to show. */
export function revealSelected() {
  const card = document.querySelector(".change[aria-current]");
  const columns = card?.closest(".columns");
  if (!card || !columns) return false;
  const beyond = card.getBoundingClientRect().right - columns.getBoundingClientRect().right;
  if (beyond > 0) columns.scrollBy(beyond + CARD_MARGIN_PX, 0);
  return true;
}
