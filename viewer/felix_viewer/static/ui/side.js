// The side of the screen: one tab, or the injection filter, or the detail of what is selected. Only that one renders.

import { approvalsTab } from "./approvals.js";
import { detailOf } from "./detail.js";
import { byId, h, render } from "./dom.js";
import { number } from "./format.js";
import { Injection } from "./injection.js";
import { firstOf, List } from "./list.js";
import { logTab } from "./log_tab.js";
import { messagesTab } from "./messages_tab.js";
import { boardTab, leasesTab, spendTab } from "./sharing_tabs.js";
import { tasksTab } from "./tasks_tab.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {{page: Page, top: HTMLElement, list: List, bottom: HTMLElement}} Panel */
/** @typedef {(panel: Panel) => () => void} Tab Sets a tab up, and returns what renders it. */

/** @type {Record<string, Tab>} */
const TABS = {
  tasks: tasksTab,
  board: boardTab,
  leases: leasesTab,
  messages: messagesTab,
  spend: spendTab,
  approvals: approvalsTab,
  log: logTab,
};

export class Side {
  names = Object.keys(TABS);
  /** @type {Map<string, {element: HTMLElement, render: () => void}>} */
  #panels = new Map();
  /** @type {Page["selection"]} */
  #shown = null;
  /** @type {Element | null} Where the focus returns to when the detail closes. */
  #opener = null;
  /** @type {WeakMap<object, number>} How far down each detail on the trail was left. */
  #scrolls = new WeakMap();
  #injection;
  #page;

  /** @param {Page} page */
  constructor(page) {
    this.#page = page;
    this.#injection = new Injection(page);
    const frames = this.names.map((name) => {
      const props = { id: `panel-${name}`, role: "tabpanel", "aria-labelledby": `tab-${name}` };
      return h("div.panel", props, h("div"), h("div.scroll"), h("div"));
    });
    render(byId("panels"), frames, h("section.panel", { id: "panel-injection", "aria-label": "Injection filter" }));
    for (const name of this.names) {
      const element = byId(`panel-${name}`);
      const [top, scroll, bottom] = /** @type {HTMLElement[]} */ ([...element.children]);
      this.#panels.set(name, { element, render: TABS[name]({ page, top, list: new List(page, scroll), bottom }) });
    }
    const element = byId("panel-injection");
    this.#panels.set("injection", { element, render: () => render(element, this.#injection.sheet()) });
    byId("tabs").onkeydown = (event) => this.#walkTabs(event);
    byId("injection").onclick = () => this.toggleInjection();
    byId("close-detail").onclick = () => page.back();
  }

  /** What the canvases pick out. @returns {Page["selection"]} */
  get highlight() {
    const agent = this.#page.injection === null ? undefined : this.#injection.agent;
    return this.#page.selection ?? (agent ? { type: "agent", id: agent } : null);
  }

  /** @param {string} tab */
  show(tab) {
    const { view } = this.#page;
    this.#page.go({ tab, selection: null, injection: null, view: view === "graph" ? view : "stage" });
  }

  search() {
    this.show("log");
    byId("run").dataset.side = "tabs";
    this.render();
    byId("panel-log").querySelector("input")?.focus();
  }

  toggleInjection() {
    const { injection, selection } = this.#page;
    const agent = selection?.type === "agent" ? selection.id : "";
    this.#page.go({ injection: injection === null ? agent : null, selection: null });
    if (injection === null) byId("side").scrollIntoView({ block: "nearest" });
  }

  render() {
    const { injection, selection } = this.#page;
    const tab = this.names.includes(this.#page.tab) ? this.#page.tab : this.names[0];
    const current = injection === null ? tab : "injection";
    const { runState } = this.#page.player;
    /** @type {Record<string, number>} */
    const waiting = {
      approvals: runState.awaitedApprovals().length,
      messages: runState.ended ? 0 : firstOf(runState.questions.values(), Infinity, ({ awaited }) => awaited).length,
    };
    const tabs = this.names.map((name) => {
      const props = {
        id: `tab-${name}`,
        type: "button",
        role: "tab",
        tabindex: name === tab ? 0 : -1,
        "aria-selected": `${name === current}`,
        "aria-controls": `panel-${name}`,
        onclick: () => this.show(name),
      };
      const count = waiting[name] > 0 && h("span.toned.message", {}, ` ${number(waiting[name])}`);
      return h("button", props, name[0].toUpperCase() + name.slice(1), count);
    });
    const attempts = this.#injection.count();
    render(byId("tabs"), tabs);
    render(byId("injection-count"), attempts > 0 && number(attempts));
    byId("injection").ariaPressed = `${injection !== null}`;
    byId("run").classList.toggle("injection", injection !== null);
    for (const [name, panel] of this.#panels) panel.element.hidden = name !== current;
    if (!selection) this.#panels.get(current)?.render();
    render(byId("detail-kind"), selection?.type === "entry" ? "board entry" : selection?.type);
    if (this.#shown && selection !== this.#shown) this.#scrolls.set(this.#shown, byId("detail-body").scrollTop);
    render(byId("detail-body"), selection && detailOf(this.#page, selection));
    if (selection !== this.#shown) this.#turnTo(selection);
  }

  /** @param {Page["selection"]} selection */
  #turnTo(selection) {
    if (!this.#shown) this.#opener = document.activeElement;
    this.#shown = selection;
    byId("detail").hidden = !selection;
    byId("panels").inert = Boolean(selection);
    if (selection) {
      byId("detail-body").scrollTop = this.#scrolls.get(selection) ?? 0;
      byId("detail-body").focus({ preventScroll: true });
      // On a phone the panels are one above the other, and a model call is to be read in its conversation.
      byId(this.#page.conversation === this.#page.topic ? "side" : "scene").scrollIntoView({ block: "nearest" });
    } else if (this.#opener instanceof HTMLElement && !byId("tabs").contains(document.activeElement)) {
      this.#opener.focus({ preventScroll: this.#page.byKeyboard === false });
    }
  }

  /** @param {KeyboardEvent} event */
  #walkTabs(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || !this.#page.byKeyboard) return;
    event.preventDefault();
    const name = this.names[(this.names.indexOf(this.#page.tab) + step + this.names.length) % this.names.length];
    this.show(name);
    byId(`tab-${name}`).focus();
  }
}
