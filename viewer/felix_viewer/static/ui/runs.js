// The list of runs, which an admin token opens on, and beside it what needs a person, the services, evals and memory.

import { Evals } from "../model/evals.js";
import { Memory } from "../model/memory.js";
import { countOf, Needs } from "../model/needs.js";
import { Rest } from "../model/rest.js";
import { Services } from "../model/services.js";
import { Texts } from "../model/texts.js";
import { Actions } from "./actions.js";
import { byId, h, render } from "./dom.js";
import { EvalsView } from "./evals.js";
import { clock, counted, date, number, roughDollars } from "./format.js";
import { taskBar } from "./gauges.js";
import { MemoryView } from "./memory.js";
import { NeedsView, showCount } from "./needs.js";
import { showRefusal, showScreen, showWaiting } from "./notices.js";
import { button, empty, line, mono, pill, searchBox } from "./parts.js";
import { ServicesView } from "./services.js";

const PAGE_RUNS = 50;

/**
 * Returns what moves the page to another address that names no run.
 * @param {import("../model/socket_source.js").SocketSource} source
 * @param {URLSearchParams} address
 * @param {string} token
 */
export function showRuns(source, address, token) {
  let [query, limit, view, down] = ["", PAGE_RUNS, "", false];
  const needs = new Needs(source);
  const texts = new Texts(source, draw);
  const actions = new Actions(source, (run) => (run ? needs.look(run) : draw()));
  const needsView = new NeedsView(needs, { texts, actions }, draw);
  const services = new Services(new Rest(token), draw);
  const servicesView = new ServicesView(services, draw);
  const evals = new Evals(new Rest(token), draw);
  const memory = new Memory(new Rest(token), draw);
  /** @type {Map<string, {sheet(): import("./dom.js").Child}>} */
  const screens = new Map(
    Object.entries({
      needs: needsView,
      services: servicesView,
      evals: new EvalsView(evals, draw),
      memory: new MemoryView(memory, draw),
    }),
  );
  const search = searchBox("Find a run", (text) => {
    query = text;
    draw();
  });
  const more = button("Show more", () => {
    limit += PAGE_RUNS;
    draw();
  });

  function list() {
    const runs = [...(needs.runs ?? [])].sort((one, other) => (other.created_ms ?? 0) - (one.created_ms ?? 0));
    const found = runs.filter(({ run, goal, is_case }) =>
      query ? `${run} ${goal}`.toLowerCase().includes(query) : !is_case,
    );
    const cases = query ? 0 : runs.length - found.length;
    const otherwise =
      query && runs.length
        ? empty("No run fits", "Change the search.")
        : empty("No runs yet", "Watch one with ", h("code", {}, "agents-tool demo"), ".");
    return [
      h("header", {}, h("h1", {}, "Runs"), search),
      (found.length > 0 || !cases) && h("div.card", {}, found.length ? found.slice(0, limit).map(runRow) : otherwise),
      found.length > limit && h("div.more", {}, more),
      cases > 0 && casesNote(cases),
    ];
  }

  function draw() {
    if (needs.refusal) {
      render(byId("runs"));
      return showRefusal(needs.refusal, token);
    }
    if (down || !needs.runs) return showWaiting({ state: down ? "down" : "connecting" });
    render(byId("runs"), screens.get(view)?.sheet() ?? list());
    byId("to-runs").ariaCurrent = view ? null : "page";
    for (const name of ["services", "evals", "memory"]) byId(`to-${name}`).ariaCurrent = view === name ? "page" : null;
    byId("needs").ariaPressed = `${view === "needs"}`;
    texts.sweep();
    showScreen("runs");
  }

  /** @param {URLSearchParams} next */
  function moveTo(next) {
    view = next.get("view") ?? "";
    needs.want(view === "needs");
    services.want(view === "services", next.get("service"));
    evals.want(view === "evals", next.get("dataset"));
    memory.want(view === "memory", next.get("space"), next.get("caller") ?? "");
    draw();
  }

  source.onconnection = ({ state }) => {
    down = state === "down";
    draw();
  };
  byId("needs").onclick = () => location.assign(view === "needs" ? "#" : "#view=needs");
  byId("places").hidden = false;
  showCount(needs, () => "Felix");
  needs.addEventListener("change", draw);
  needs.look();
  moveTo(address);
  return moveTo;
}

/** An eval makes a run for each case, which would bury the others. @param {number} count */
function casesNote(count) {
  const left = count === 1 ? "1 run of an eval's case is" : `${number(count)} runs of evals' cases are`;
  const evals = h("a", { href: "#view=evals" }, "its eval");
  return h("p.more.muted", {}, `${left} left out. Search for one, or open it from `, evals, ".");
}

/** @param {Record<string, any>} summary */
function runRow(summary) {
  const { run, goal, ended, tasks, created_ms, spent_microusd, spent_tokens, fork_of, forked_at } = summary;
  const props = { key: run, href: `#${new URLSearchParams({ run })}` };
  if (!tasks) return h("a.run-row", props, line(mono(run), h("span.pill.trouble", {}, "Cannot be read")));
  const total = Object.values(tasks).reduce((sum, count) => sum + count, 0);
  const state = countOf(summary)
    ? pill("message", `${number(countOf(summary))} waiting for you`)
    : h("span.pill", {}, ended ? "Ended" : "Open");
  return h(
    "a.run-row",
    props,
    h(
      "div",
      {},
      line(h("b", {}, mono(run)), state),
      h("p.clip.muted", {}, `${date(created_ms)}, ${clock(created_ms)}`, goal && ` · ${goal}`),
      fork_of && h("p.clip.muted", {}, `fork of ${fork_of} at #${number(forked_at)}`),
    ),
    h("div.gauge", {}, h("div.figures", {}, `${number(tasks.done)} of ${counted(total, "task")} done`), taskBar(tasks)),
    mono(spent_tokens && !spent_microusd ? counted(spent_tokens, "token") : roughDollars(spent_microusd)),
  );
}
