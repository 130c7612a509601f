// The list of runs, which an admin token opens on.

import { Refusal } from "../model/source.js";
import { byId, h, render } from "./dom.js";
import { clock, counted, date, number, roughDollars } from "./format.js";
import { taskBar } from "./gauges.js";
import { showRefusal, showScreen, showWaiting } from "./notices.js";
import { orRefusal } from "./page.js";
import { button, empty, line, mono, searchBox } from "./parts.js";

const REFRESH_MS = 2000;
const PAGE_RUNS = 50;

/**
 * @param {import("../model/socket_source.js").SocketSource} source
 * @param {string} token
 */
export async function showRuns(source, token) {
  /** @type {Record<string, any>[]} */
  let runs = [];
  let [query, limit] = ["", PAGE_RUNS];
  const search = searchBox("Find a run", (text) => {
    query = text;
    draw();
  });
  const more = button("Show more", () => {
    limit += PAGE_RUNS;
    draw();
  });

  function draw() {
    const found = runs.filter(({ run, goal }) => `${run} ${goal}`.toLowerCase().includes(query));
    const otherwise = runs.length
      ? empty("No run fits", "Change the search.")
      : empty("No runs yet", "Watch one with ", h("code", {}, "agents-tool demo"), ".");
    render(
      byId("runs"),
      h("header", {}, h("h1", {}, "Runs"), search),
      h("div.card", {}, found.length ? found.slice(0, limit).map(runRow) : otherwise),
      found.length > limit && h("div.more", {}, more),
    );
  }

  showWaiting({ state: "connecting" });
  for (;;) {
    const answer = await orRefusal(source.runs((connection) => connection.state === "down" && showWaiting(connection)));
    if (answer instanceof Refusal) {
      render(byId("runs"));
      return showRefusal(answer, token);
    }
    runs = answer.sort((one, other) => (other.created_ms ?? 0) - (one.created_ms ?? 0));
    draw();
    showScreen("runs");
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

/** @param {Record<string, any>} run */
function runRow({ run, goal, ended, tasks, created_ms, spent_microusd }) {
  const props = { key: run, href: `#${new URLSearchParams({ run })}` };
  if (!tasks) return h("a.run-row", props, line(mono(run), h("span.pill.trouble", {}, "Cannot be read")));
  const total = Object.values(tasks).reduce((sum, count) => sum + count, 0);
  return h(
    "a.run-row",
    props,
    h(
      "div",
      {},
      line(h("b", {}, mono(run)), ended ? h("span.pill", {}, "Ended") : h("span.pill.work", {}, "Live")),
      h("p.clip.muted", {}, `${date(created_ms)}, ${clock(created_ms)}`, goal && ` · ${goal}`),
    ),
    h("div.gauge", {}, h("div.figures", {}, `${number(tasks.done)} of ${counted(total, "task")} done`), taskBar(tasks)),
    mono(roughDollars(spent_microusd)),
  );
}
