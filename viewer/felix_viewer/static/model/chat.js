// A conversation with one service, held to try it out. It is a thread like any other, whose caller is the admin.

/** @typedef {Record<string, any> & {input: string, text: string, status: string}} Turn */

const OPEN = ["sending", "waiting", "running", "approval"];
const AGAIN_MS = 1000;

export class Chat {
  /** @type {Turn[]} */
  turns = [];
  draft = "";
  #rest;
  #service;
  #changed;

  /**
   * @param {import("./rest.js").Rest} rest
   * @param {string} service
   * @param {() => void} changed
   */
  constructor(rest, service, changed) {
    this.#rest = rest;
    this.#service = service;
    this.#changed = changed;
  }

  /** @returns {string | undefined} */
  get run() {
    return this.turns.find(({ run }) => run)?.run;
  }

  get open() {
    return this.turns.find(({ status }) => OPEN.includes(status));
  }

  async send() {
    if (this.open || !this.draft.trim()) return;
    /** @type {Turn} */
    const turn = { input: this.draft, text: "", status: "sending" };
    const body = { input: turn.input, run: this.run, wait: false };
    this.turns.push(turn);
    this.draft = "";
    this.#changed();
    try {
      Object.assign(turn, await this.#rest.json("POST", `services/${this.#service}/turns`, body));
      while (OPEN.includes(turn.status)) await this.#follow(turn);
    } catch (error) {
      Object.assign(turn, { status: "failed", error });
      if (!turn.run) this.draft ||= turn.input;
    }
    this.#changed();
  }

  /** If it has just ended, its events say how. */
  stop() {
    const turn = this.open;
    if (turn?.run) this.#rest.json("POST", `${pathOf(turn)}/cancel`).catch(() => {});
  }

  /** From its beginning, so after an outage, or a reply that began again, the text is replaced. @param {Turn} turn */
  async #follow(turn) {
    let text = "";
    try {
      for await (const { type, ...event } of this.#rest.events(`${pathOf(turn)}/events`)) {
        if (type === "delta") text += event.text;
        else if (!["stream_broken", "unavailable"].includes(event.error?.code)) Object.assign(turn, event);
        turn.text = text;
        this.#changed();
      }
    } catch (error) {
      if (/** @type {{code?: string}} */ (error).code !== "unavailable") throw error;
    }
    if (OPEN.includes(turn.status)) await new Promise((resolve) => setTimeout(resolve, AGAIN_MS));
  }
}

/** @param {Turn} turn */
function pathOf({ run, turn }) {
  return `threads/${run}/turns/${turn}`;
}
