// Chooses what to show: the run in an export, a run on the gateway, or the list of runs.

import { EmbeddedSource } from "./model/embedded_source.js";
import { Player } from "./model/player.js";
import { SocketSource } from "./model/socket_source.js";
import { readAddress } from "./ui/address.js";
import { byId } from "./ui/dom.js";
import { matcher } from "./ui/matching.js";
import { showNoToken, showSignInFailure } from "./ui/notices.js";
import { showRun } from "./ui/run.js";
import { showRuns } from "./ui/runs.js";
import { finishSignIn, isBackFromProvider, showUser } from "./ui/sign_in.js";
import { claimsOf, takeToken } from "./ui/token.js";

const embedded = document.getElementById("embedded-run");
let address = readAddress();
/** @type {{message: string} | undefined} */
let failure;
if (!embedded && isBackFromProvider(address)) {
  try {
    address = await finishSignIn(address);
  } catch (refusal) {
    [address, failure] = [readAddress(), /** @type {Error} */ (refusal)];
  }
}
const token = embedded || failure ? undefined : takeToken(address);
const claims = token ? claimsOf(token) : undefined;
/** @param {URLSearchParams} given */
const runIn = (given) => given.get("run") || claims?.run || undefined;

/** @param {import("./model/source.js").Source} source */
function watch(source) {
  const player = new Player(source);
  Object.assign(window, { felix: { player } });
  return showRun(player, address, token ?? "");
}

function start() {
  if (embedded) return watch(new EmbeddedSource(JSON.parse(embedded.textContent ?? ""), matcher));
  if (failure) return showSignInFailure(failure);
  if (!token) return showNoToken();
  showUser(token);
  if (runIn(address) || !claims?.admin) return watch(new SocketSource(token, runIn(address)));
  return showRuns(new SocketSource(token), address, token);
}

const moveTo = start();
if (claims?.admin) Object.assign(byId("brand"), { href: "#", title: "All runs", ariaLabel: "All runs" });

addEventListener("hashchange", ({ newURL }) => {
  const next = readAddress(newURL);
  if (moveTo && (embedded || (!next.has("token") && runIn(next) === runIn(address)))) return moveTo(next);
  // A frame may have written the old moment over the new address since it was typed.
  history.replaceState(history.state, "", newURL);
  location.reload();
});
