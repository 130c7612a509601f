// The command that forks the run at the moment on display. The page cannot start a fork, since that needs a runner.

import { isBacklog } from "./backlog.js";
import { byId, h, render } from "./dom.js";
import { number } from "./format.js";

const THREAD_NAME = /^thr_[0-9a-f]{26}$/;

/** @param {import("./page.js").Page} page */
export function mayFork(page) {
  return page.player.connection.state !== "offline" && !THREAD_NAME.test(page.run) && !isBacklog(page);
}

/** It pauses, so that what is behind the command stays the moment that it names. @param {import("./page.js").Page} page */
export function offerFork({ run, player }) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("forking"));
  const offset = player.wanted;
  const command = `agents-run fork ${run} --at ${offset}`;
  player.pause();

  /** @param {string} status */
  function show(status) {
    render(
      dialog,
      h(
        "form",
        { method: "dialog" },
        h("h2", {}, `Fork at #${number(offset)}`),
        h("p", {}, "This command starts a new run that has this one's log up to here, and goes on from there."),
        h("pre", {}, command),
        h("p", {}, h("b", {}, "Files are not rewound."), " The fork finds them as they are now."),
        h(
          "p",
          {},
          h("b", {}, "Tool calls after this point are made again,"),
          " with whatever they change, send or cost.",
        ),
        h(
          "footer",
          {},
          h("span.muted", { role: "status" }, status),
          h("button.primary", { type: "button", onclick: copy }, "Copy"),
          h("button", {}, "Close"),
        ),
      ),
    );
  }

  async function copy() {
    try {
      await navigator.clipboard.writeText(command);
      show("Copied.");
    } catch {
      show("The browser keeps its clipboard shut. The command is selected for you to copy.");
      getSelection()?.selectAllChildren(/** @type {HTMLElement} */ (dialog.querySelector("pre")));
    }
  }

  show("");
  dialog.onclick = (event) => {
    if (event.target === dialog) dialog.close();
  };
  dialog.showModal();
  copy();
}
