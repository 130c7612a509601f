// The address holds the moment on display: `#run=NAME&at=OFFSET&sel=TYPE:ID`. It never keeps a token.

import { toast } from "./toast.js";

/** @typedef {import("./page.js").Page} Page */

/** Safari refuses more than 100 changes of address in 30 s. */
const WRITE_EVERY_MS = 450;
const SELECTION = /^(task|agent|entry|record|change):(.+)$/s;
const VIEWS = /** @type {const} */ (["graph", "changes", "needs"]);

export function readAddress(url = location.href) {
  return new URLSearchParams(new URL(url).hash.slice(1));
}

/** @param {URLSearchParams} address */
export function writeAddress(address) {
  history.replaceState(history.state, "", urlOf(address));
}

/**
 * Shows what the address asks for, and returns its offset.
 * @param {Page} page
 * @param {URLSearchParams} address
 */
export function applyAddress(page, address) {
  const [, type, id] = SELECTION.exec(address.get("sel") ?? "") ?? [];
  const [task, agent] = [address.get("conversation"), address.get("caller")];
  page.arrive({
    selection: type ? { type: /** @type {import("./page.js").Selection["type"]} */ (type), id } : null,
    trail: history.state?.trail ?? [],
    view: VIEWS.find((view) => view === address.get("view") && (view !== "needs" || page.needs)) ?? "stage",
    topic: task ? { task } : agent ? { agent } : null,
    tab: address.get("tab") ?? "tasks",
    injection: address.get("injection"),
  });
  return /^\d+$/.test(address.get("at") ?? "") ? Number(address.get("at")) : undefined;
}

/**
 * Makes each of the page's steps one in the history. Returns what to call on every frame to keep up with the playhead.
 * @param {Page} page
 */
export function addressKeeper(page) {
  let [written, writtenMs] = ["", -Infinity];
  const current = () => urlOf(addressOf(page, page.player.mode !== "live"));
  /** @param {"replaceState" | "pushState"} how */
  function write(how) {
    const url = current();
    if (url === written && url === location.href) return;
    [written, writtenMs] = [url, performance.now()];
    try {
      history[how]({ trail: page.trail }, "", url);
    } catch {
      // Safari's limit. The next frame tries again.
      written = "";
    }
  }
  page.step = (move) => {
    write("replaceState");
    move();
    write("pushState");
  };
  return () => {
    // An address that has just been typed differs too, and must stand until it has been applied.
    if (performance.now() - writtenMs >= WRITE_EVERY_MS && current() !== written) write("replaceState");
  };
}

/** @param {Page} page */
export async function shareLink(page) {
  try {
    await navigator.clipboard.writeText(urlOf(addressOf(page, true)));
    toast("Copied a link to this moment. It holds no token.");
  } catch {
    page.player.pause();
    toast("The browser keeps its clipboard shut. Copy the link from the address bar.");
  }
}

/**
 * @param {Page} page
 * @param {boolean} pinned
 */
function addressOf({ run, player, selection, view, topic, tab, injection }, pinned) {
  const address = new URLSearchParams({ run });
  if (pinned) address.set("at", `${player.wanted}`);
  if (selection) address.set("sel", `${selection.type}:${selection.id}`);
  if (view !== "stage") address.set("view", view);
  if (topic && "task" in topic) address.set("conversation", topic.task);
  else if (topic) address.set("caller", topic.agent);
  if (tab !== "tasks") address.set("tab", tab);
  if (injection !== null) address.set("injection", injection);
  return address;
}

/** @param {URLSearchParams} address */
function urlOf(address) {
  const url = new URL(location.href);
  url.hash = `${address}`.replaceAll("%3A", ":").replaceAll("%2F", "/");
  return url.href;
}
