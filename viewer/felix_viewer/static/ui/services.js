// The Services screen: all of them, or one with its versions, anomalies, runners, schedules, threads and chat box.

import { Chat } from "../model/chat.js";
import { anomalyRow, rollbackNotice, rollbackOf } from "./anomalies.js";
import { chatBox } from "./chat.js";
import { h } from "./dom.js";
import { passes, subject, verdict } from "./eval_words.js";
import { clock, counted, date, duration, excerpt, number, roughDollars } from "./format.js";
import { bar, button, empty, line, menu, mono, pill } from "./parts.js";
import { toast } from "./toast.js";

/** @typedef {Record<string, any>} Answer */
/** @typedef {import("./dom.js").Child} Child */

const VERSIONS_SHOWN = 8;
const WEIGHTS = [0, 1, 5, 10, 25, 50, 100];
/** Each with its tone and its words. @type {Record<string, [string, string]>} */
const STATUSES = {
  waiting: ["ready", "Waiting"],
  running: ["work", "Under way"],
  approval: ["message", "Needs you"],
  question: ["message", "Asked back"],
  done: ["done", "Answered"],
  failed: ["refusal", "Failed"],
  cancelled: ["cancelled", "Cancelled"],
};

export class ServicesView {
  #services;
  #draw;
  /** @type {Map<string, Chat>} */
  #chats = new Map();
  #isActing = false;

  /**
   * @param {import("../model/services.js").Services} services
   * @param {() => void} draw
   */
  constructor(services, draw) {
    this.#services = services;
    this.#draw = draw;
  }

  sheet() {
    const { name, all, detail, problem } = this.#services;
    const warning = problem && h("p.problem", { role: "alert", key: "problem" }, problem);
    if (name && detail) return [warning, this.#detail(detail)];
    const none = empty("No services yet", "Start one with ", h("code", {}, "agents-run serve FILE"), ".");
    const list = !name && all && h("div.card", { key: "all" }, all.length ? all.map(serviceRow) : none);
    return [h("header", { key: "title" }, h("h1", {}, name ?? "Services")), warning, list];
  }

  /** @param {import("../model/services.js").Detail} detail */
  #detail({ service, schedules, threads, hasMore, replay }) {
    const { service: name, paused, goal, anomalies } = service;
    const more = this.#services.mayShowMore
      ? button("Show more", () => this.#services.showMore())
      : h("p.muted", {}, "For the rest: ", h("code", {}, `agents-tool thread list ${name}`));
    return h(
      "div.service",
      { key: name },
      h(
        "header",
        {},
        h("div", {}, h("div.named", {}, h("h1", {}, name), statePill(service)), goal && h("p.clip.muted", {}, goal)),
        paused ? this.#action("Resume", "resume", "Resumed.") : this.#action("Pause", "pause", "Paused."),
        rollbackNotice(service),
      ),
      h(
        "div.about",
        {},
        today(service),
        section("Versions", this.#versions(service)),
        anomalies.length > 0 && section("Anomalies", anomalies.map(anomalyRow)),
        replay && section("Evals of live traffic", replayRow(replay)),
        section("Runners", runners(service)),
        schedules.length > 0 &&
          section(
            "Schedules",
            schedules.map((each) => this.#schedule(each)),
          ),
        section("Threads", threads.length ? threads.map(threadRow) : h("p.item.muted", {}, "None yet.")),
        hasMore && h("div.more", {}, more),
      ),
      this.#chat(service),
    );
  }

  /** @param {Answer} service */
  #chat({ service: name, created_ms }) {
    const key = `${name} ${created_ms}`;
    const chat = this.#chats.get(key) ?? new Chat(this.#services.rest, name, this.#draw);
    this.#chats.set(key, chat);
    return chatBox(chat, () => {
      this.#chats.delete(key);
      this.#draw();
    });
  }

  /** @param {Answer} service */
  #versions(service) {
    const { versions, stable, canary, weight } = service;
    const isRolledBack = Boolean(rollbackOf(service));
    const shown = /** @type {Answer[]} */ (versions).filter(
      ({ version }, at) => at >= versions.length - VERSIONS_SHOWN || version === stable || version === canary,
    );
    const shares = [...new Set([...WEIGHTS, weight])].sort((one, other) => one - other);
    const options = shares.map((each) => [`${each}`, `${each}%`]);
    const share = (/** @type {string} */ to) => this.#act("promote", `The canary gets ${to}%.`, { weight: Number(to) });
    return shown.reverse().map(({ version, created_ms, today }) => {
      // Each button names its version, so that it does what it says even if the screen is out of date.
      const makeStable = (/** @type {string} */ text) =>
        this.#action(text, "rollback", `Version ${version} is the stable one.`, { to: version });
      const role =
        (version === stable && pill("done", canary ? `Stable, ${number(100 - weight)}%` : "Stable")) ||
        (version === canary && pill("trouble", isRolledBack ? "Canary, rolled back" : `Canary, ${weight}%`));
      const actions =
        version === canary
          ? [
              menu("The canary's share", options, `${weight}`, share),
              makeStable("Promote"),
              this.#action(isRolledBack ? "Drop" : "Roll back", "rollback", "The canary was dropped.", { to: stable }),
            ]
          : version !== stable && makeStable("Make stable");
      const facts = `${moment(created_ms)} · ${traffic(today)} · ${roughDollars(today.microusd)}`;
      return item(version, [h("b", {}, `Version ${version}`), role], facts, actions);
    });
  }

  /** @param {Answer} schedule */
  #schedule({ name, cron, timezone, next, paused, why, last_run, last_status }) {
    const href = `#${new URLSearchParams({ run: last_run })}`;
    const last = last_run && last_status && h("a", { href, title: "Its last firing" }, statusPill(last_status));
    const when = paused ? `Paused. ${why}` : next.length ? `Next: ${moment(Date.parse(next[0]))}` : "It fires no more.";
    return item(name, [h("b", {}, name), mono(`${cron} in ${timezone}`), last], when, [
      this.#action("Run now", `schedules/${name}/run`, "Fired."),
      paused
        ? this.#action("Resume", `schedules/${name}/resume`, "Resumed.")
        : this.#action("Pause", `schedules/${name}/pause`, "Paused."),
    ]);
  }

  /**
   * @param {string} text
   * @param {string} path Under the service's.
   * @param {string} done
   * @param {object} [body]
   */
  #action(text, path, done, body) {
    // The second click of two would land on the button that undoes the first.
    return button(text, (event) => /** @type {MouseEvent} */ (event).detail > 1 || this.#act(path, done, body));
  }

  /**
   * @param {string} path
   * @param {string} done
   * @param {object} [body]
   */
  async #act(path, done, body) {
    if (this.#isActing) return;
    this.#isActing = true;
    const sending = this.#services.rest.json("POST", `services/${this.#services.name}/${path}`, body);
    toast(await sending.then(() => done).catch(({ message }) => message));
    await this.#services.look();
    this.#isActing = false;
  }
}

/** @param {Answer} service */
function serviceRow(service) {
  const { service: name, goal, stable, canary, weight, today } = service;
  const versions = `Version ${stable}${canary ? `, and ${canary} for ${weight}%` : ""}`;
  return h(
    "a.run-row",
    { key: name, href: `#${new URLSearchParams({ view: "services", service: name })}` },
    h(
      "div",
      {},
      line(h("b", {}, mono(name)), statePill(service)),
      h("p.clip.muted", {}, versions, goal && ` · ${goal}`),
    ),
    h("div.gauge", {}, h("div.figures", {}, traffic(today)), outcomes(today)),
    mono(roughDollars(today.microusd)),
  );
}

/** @param {Answer} service */
function statePill({ paused, runners, stable }) {
  if (paused) return pill("trouble", "Paused");
  const known = /** @type {Answer[]} */ (runners);
  if (known.some(({ versions }) => versions.includes(stable))) return pill("work", "Serving");
  if (known.some(({ starting }) => starting.includes(stable))) return pill("ready", "Starting");
  return pill("refusal", known.some(({ problems }) => problems.length) ? "Cannot start" : "No runner");
}

/** @param {string} status */
function statusPill(status) {
  return pill(...STATUSES[status]);
}

/** @param {Answer} counts */
function traffic({ turns, failed }) {
  return `${counted(turns, "turn")} today${failed ? `, ${number(failed)} failed` : ""}`;
}

/** @param {Answer} counts */
function outcomes({ turns, done, question, failed }) {
  return bar(
    [
      ["done", done + question],
      ["refusal", failed],
    ],
    turns,
  );
}

/** @param {Answer} service */
function today({ today: counts, open_turns, daily_microusd, daily_tokens }) {
  const { turns, failed, duration_ms, microusd, tokens } = counts;
  const inTokens = daily_microusd === null && daily_tokens !== null;
  const [spent, limit, say] = inTokens ? [tokens, daily_tokens, number] : [microusd, daily_microusd, roughDollars];
  /** @type {(label: string, value: string, ...more: Child[]) => import("./dom.js").Shape} */
  const figure = (label, value, ...more) => h("div", {}, h("h2.label", {}, label), h("b", {}, value), ...more);
  const note = (/** @type {string} */ text) => h("p.muted", {}, text);
  return h(
    "section.card.today",
    { "aria-label": "Today" },
    figure("Turns today", number(turns), note(open_turns ? `${number(open_turns)} under way` : "Since 00:00 UTC")),
    figure("Failed", number(failed), failed > 0 && note(`${number(Math.round((1000 * failed) / turns) / 10)}%`)),
    figure("Mean time", turns ? duration(Math.round(duration_ms / turns)) : "–"),
    figure(
      inTokens ? "Tokens" : "Spent",
      say(spent),
      note(limit === null ? "No daily budget" : `of ${say(limit)} a day`),
      limit !== null && bar([[spent < 0.8 * limit ? "work" : "trouble", spent]], limit),
    ),
  );
}

/** @param {Answer} service */
function runners({ service, runners }) {
  const start = h("code", {}, `agents-run serve --service ${service}`);
  if (!runners.length) return h("p.item.muted", {}, h("span", {}, "None, so no turn is answered. Start one: ", start));
  return /** @type {Answer[]} */ (runners).map(({ name, turns, problems }) =>
    item(
      name,
      mono(name),
      problems.length
        ? h("span.problem", {}, problems.join(" "))
        : `${counted(turns, "turn")} in hand, over all its services`,
    ),
  );
}

/** @param {Answer} replay The latest. */
function replayRow(replay) {
  const { dataset, time_ms, difference } = replay;
  return h(
    "a.item",
    { href: `#${new URLSearchParams({ view: "evals", dataset })}` },
    h(
      "div",
      {},
      h("p", {}, `Real turns replayed through ${subject(replay)}`),
      h("p.muted", {}, `${moment(time_ms)} · ${passes(replay)}`),
    ),
    difference && verdict(difference),
  );
}

/** @param {Answer} thread */
function threadRow({ run, title, thread, caller, turns, status, time_ms, spent_microusd }) {
  const facts = [moment(time_ms), caller, thread && excerpt(thread, 40), counted(turns, "turn")];
  return h(
    "a.item",
    { key: run, href: `#${new URLSearchParams({ run })}` },
    h("div", {}, h("p.clip", {}, title), h("p.clip.muted", {}, facts.filter(Boolean).join(" · "))),
    h("div.named", {}, statusPill(status), mono(roughDollars(spent_microusd))),
  );
}

/**
 * @param {string} title
 * @param {Child} rows
 */
function section(title, rows) {
  return h("section", { key: title, "aria-label": title }, h("h2.label", {}, title), h("div.card", {}, rows));
}

/**
 * @param {string | number} key
 * @param {Child} head
 * @param {Child} facts
 * @param {Child} [actions]
 */
function item(key, head, facts, actions) {
  return h(
    "div.item",
    { key },
    h("div", {}, h("div.named", {}, head), h("p.muted", {}, facts)),
    h("div.named", {}, actions),
  );
}

/** @param {number} timeMs */
function moment(timeMs) {
  return `${date(timeMs)}, ${clock(timeMs)}`;
}
