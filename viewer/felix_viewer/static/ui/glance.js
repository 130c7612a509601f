// A long run as it is now, shown while its history is still being read. Nothing in it can be opened yet.

import { Roster } from "../canvas/roster.js";
import { Outline } from "../model/outline.js";
import { RunState } from "../model/run_state.js";
import { orRefusal, Refusal } from "../model/source.js";
import { byId, h, render } from "./dom.js";
import { number, preciseClock } from "./format.js";
import { renderHeader } from "./header.js";
import { showScreen } from "./notices.js";
import { glyph, line, mono } from "./parts.js";
import { ORDER } from "./tasks_tab.js";

/**
 * What the broker answers to `run_show`, `agent_list`, `lease_list` and, of the latest tasks, `task_list`.
 * @typedef {{run: Record<string, any>, agents: any[], leases: any[], waiting: string[], tasks: any[]}} Present
 */

const REFRESH_MS = 1000;

export class Glance {
  /** @type {{runState: RunState, roster: Roster, waiters: Map<string, number>} | undefined} */
  #seen;
  #player;
  #stage;

  /**
   * @param {import("../model/player.js").Player} player
   * @param {import("../canvas/stage.js").Stage} stage
   */
  constructor(player, stage) {
    this.#player = player;
    this.#stage = stage;
  }

  /** Until the player has the run. @param {import("../model/socket_source.js").SocketSource} source */
  async follow(source) {
    while (!this.#player.offset) {
      const present = await orRefusal(source.glance());
      if (!present || present instanceof Refusal || this.#player.offset || this.#player.connection.refusal) return;
      this.#render(present);
      await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    }
  }

  /** Call on every frame until the player has the run. Says whether there was anything to show. */
  draw() {
    const { state, progress } = this.#player.connection;
    if (!this.#seen || state === "down") return false;
    showScreen("glance");
    Object.assign(byId("run"), { inert: true }).dataset.view = "stage";
    /** @type {HTMLProgressElement} */ (byId("history-read")).value = state === "open" ? 1 : (progress ?? 0);
    if (this.#stage.drawStill(this.#seen)) document.documentElement.dataset.glance = `${this.#seen.runState.offset}`;
    return true;
  }

  /** @param {Present} present */
  #render(present) {
    const { run, tasks, waiting } = present;
    const runState = new Glanced(present);
    const roster = Roster.withoutHistory(this.#player, [...runState.agents.values()]);
    this.#seen = { runState, roster, waiters: new Map(waiting.map((name) => [name, 0])) };
    renderHeader({ run: run.run, player: { runState, mode: "live", speed: 1, connection: { state: "open" } } });
    render(byId("sentence"), h("span.said.muted", {}, "The run as it is now. Its history is being read."));
    render(byId("position"), h("b", {}, `#${number(run.offset)}`), ` · ${preciseClock(run.time_ms)}`);
    const listed = ORDER.flatMap((status) => tasks.filter((task) => task.status === status));
    render(byId("latest-tasks"), h("h3.label", {}, "Latest tasks"), listed.map(taskRow));
  }
}

/** It has counts, and only the tasks that are on display. */
class Glanced extends RunState {
  #entries;

  /** @param {Present} present */
  constructor({ run, agents, leases, tasks }) {
    super(new Outline());
    const titles = new Map(tasks.map(({ id, title }) => [id, title]));
    Object.assign(this, { offset: run.offset, goal: run.goal, ended: run.ended, counts: run.tasks });
    this.taskCount = Object.values(this.counts).reduce((sum, count) => sum + count);
    this.#entries = run.board_entries;
    this.budgets.set("run", /** @type {import("../model/run_state.js").Budget} */ (run));
    this.leases = new Map(leases.map((lease) => [lease.fence, lease]));
    for (const { name, role, state, revoked, tasks: held, claims } of [OPERATOR, ...agents]) {
      const presence = state === "busy" || state === "idle" ? "present" : state;
      // A card names the first of an agent's claims, and only counts the others.
      const ids = Array.from({ length: claims }, (_, at) => held[at] ?? `\0${at}`);
      this.agents.set(name, { name, role, presence, revoked, invite: null, claims: new Map(ids.map((id) => [id, 0])) });
      if (claims) this.outline.addTask([ids[0], titles.get(ids[0]) ?? ids[0], "", 0, []]);
    }
  }

  get boardSize() {
    return this.#entries;
  }
}

const OPERATOR = { name: "operator", role: "operator", state: "new", revoked: false, tasks: [], claims: 0 };

/** @param {Record<string, string>} task */
function taskRow({ id, title, queue, status, agent }) {
  const state = h(`span.toned.${status}`, {}, agent ? `${status} by ${agent}` : status);
  const lines = [line(title), line(mono(queue === "default" ? id : `${id} · ${queue}`), state)];
  return h("button.row", { key: id, type: "button" }, glyph(status), h("div", {}, ...lines));
}
