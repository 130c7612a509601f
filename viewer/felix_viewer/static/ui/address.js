// The address holds the moment on display: `#run=NAME&at=OFFSET&sel=TYPE:ID`. It never keeps a token.

/** @typedef {import("./page.js").Page} Page */

/** Safari refuses more than 100 changes of address in 30 s. */
const WRITE_EVERY_MS = 350;
const SELECTION = /^(task|agent|entry|record):(.+)$/s;

export function readAddress(url = location.href) {
  return new URLSearchParams(new URL(url).hash.slice(1));
}

/** @param {URLSearchParams} address */
export function writeAddress(address) {
  history.replaceState(null, "", urlOf(address));
}

/**
 * Shows what the address asks for, and returns its offset.
 * @param {Page} page
 * @param {URLSearchParams} address
 */
export function applyAddress(page, address) {
  const [, type, id] = SELECTION.exec(address.get("sel") ?? "") ?? [];
  page.select(type ? { type: /** @type {import("./page.js").Selection["type"]} */ (type), id } : null);
  page.update({
    graph: address.get("view") === "graph",
    tab: address.get("tab") ?? "tasks",
    injection: address.get("injection"),
  });
  return /^\d+$/.test(address.get("at") ?? "") ? Number(address.get("at")) : undefined;
}

/** Returns what to call on every frame to keep the address up with the page. @param {Page} page */
export function addressKeeper(page) {
  let [written, writtenMs] = ["", -Infinity];
  return (/** @type {number} */ nowMs) => {
    if (nowMs - writtenMs < WRITE_EVERY_MS) return;
    const address = addressOf(page, page.player.mode !== "live");
    if (`${address}` === written) return;
    [written, writtenMs] = [`${address}`, nowMs];
    writeAddress(address);
  };
}

/** @param {Page} page */
export async function shareLink(page) {
  try {
    await navigator.clipboard.writeText(urlOf(addressOf(page, true)));
    page.toast("Copied a link to this moment. It holds no token.");
  } catch {
    page.player.pause();
    page.toast("The browser keeps its clipboard shut. Copy the link from the address bar.");
  }
}

/**
 * @param {Page} page
 * @param {boolean} pinned
 */
function addressOf({ player, selection, graph, tab, injection }, pinned) {
  const address = new URLSearchParams({ run: player.runState.run });
  if (pinned) address.set("at", `${player.offset}`);
  if (selection) address.set("sel", `${selection.type}:${selection.id}`);
  if (graph) address.set("view", "graph");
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
