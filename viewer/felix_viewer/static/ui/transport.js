// The controls that move the playhead.

import { shareLink } from "./address.js";
import { byId, entered, h, render } from "./dom.js";
import { mayFork, offerFork } from "./fork.js";
import { number, preciseClock } from "./format.js";
import { offsetFor } from "./moments.js";
import { toast } from "./toast.js";

const SPEEDS = [1, 2, 4, 8, 16, 32, 64];

export class Transport {
  #page;

  /** @param {import("./page.js").Page} page */
  constructor(page) {
    const { player } = page;
    this.#page = page;
    byId("back").onclick = () => player.step(-1);
    byId("forward").onclick = () => player.step(1);
    byId("play").onclick = () => this.toggle();
    byId("trouble").onclick = () => this.seekTrouble(1);
    byId("live").onclick = () => player.goLive();
    byId("speed").onchange = (event) => {
      player.setSpeed(Number(entered(event)));
      if (!page.byKeyboard) byId("speed").blur();
    };
    byId("go").onsubmit = (event) => {
      event.preventDefault();
      this.#go(/** @type {HTMLInputElement} */ (byId("go-to")));
    };
    byId("go-to").onblur = () => /** @type {HTMLFormElement} */ (byId("go")).reset();
    byId("copy-link").onclick = () => shareLink(page);
    byId("fork").onclick = () => offerFork(page);
    render(
      byId("speed"),
      SPEEDS.map((speed) => h("option", { value: speed }, `${speed}×`)),
    );
  }

  /** Nothing more will come: the run has ended, or this is an export. */
  get #closed() {
    const { outline, connection } = this.#page.player;
    return connection.state === "offline" || outline.kinds.numbers.has("run_ended");
  }

  get #moving() {
    const { mode } = this.#page.player;
    return mode === "playing" || (mode === "live" && !this.#closed);
  }

  toggle() {
    return this.#moving ? this.#page.player.pause() : this.#page.player.play();
  }

  /** @param {1 | -1} step */
  changeSpeed(step) {
    const { player } = this.#page;
    player.setSpeed(SPEEDS[SPEEDS.indexOf(player.speed) + step] ?? player.speed);
  }

  /** Past the last trouble it starts again from the first, so that it also works from the end of a run. @param {1 | -1} step */
  seekTrouble(step) {
    const { player } = this.#page;
    const next = player.nextTrouble(step);
    const offset = next ?? player.nextTrouble(step, step > 0 ? 1 : player.outline.head);
    if (!next)
      toast(offset ? `Back at the ${step > 0 ? "first" : "last"} trouble.` : "Nothing has gone wrong in this run.");
    if (offset) this.#page.go({}, offset);
  }

  render() {
    const { offset, outline, runState, mode, speed, postponed } = this.#page.player;
    const position = ` of ${number(outline.head)} · ${preciseClock(runState.timeMs)}`;
    render(byId("position"), h("b", {}, `#${number(offset)}`), position);
    render(
      byId("postponed"),
      postponed !== undefined && ` The playhead goes to #${number(postponed)} once that can be loaded.`,
    );
    render(byId("live"), this.#closed ? "To the end" : "Back to live");
    byId("live").toggleAttribute("disabled", mode === "live");
    byId("fork").hidden = !mayFork(this.#page);
    byId("play").ariaLabel = this.#moving ? "Pause" : "Play";
    const menu = /** @type {HTMLSelectElement} */ (byId("speed"));
    if (menu.value !== `${speed}`) menu.value = `${speed}`;
    Object.assign(byId("timeline"), {
      ariaValueMax: outline.head,
      ariaValueNow: offset,
      ariaValueText: `Record ${offset}${position}`,
    });
  }

  /** @param {HTMLInputElement} input */
  #go(input) {
    const offset = offsetFor(input.value, this.#page.player.outline);
    if (typeof offset === "string") {
      input.select();
      return toast(offset);
    }
    this.#page.go({}, offset);
    input.blur();
  }
}
