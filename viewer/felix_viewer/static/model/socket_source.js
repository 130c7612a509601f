// The gateway's `/ws`. A dropped connection resumes from the last offset, and unanswered reads are sent again.
// One that has no pulse is given up too, since a frozen broker or a cut cable closes nothing.

import { Refusal } from "./source.js";

/** @typedef {import("./source.js").Source} Source */
/** @typedef {{frame: Record<string, unknown>, resolve: (answer: any) => void, reject: (error: Refusal) => void}} Request */

const RETRY_MS = [100, 250, 500, 1000, 2000];
/** The gateway sends a pulse every second, for as long as it keeps up with the log. */
const SILENCE_MS = 5000;
const LONGEST_SILENCE_MS = 120_000;

/** @implements {Source} */
export class SocketSource {
  /** Called at each pulse, which unlike a timer or a frame also comes while the tab is in the background. */
  onpulse = () => {};
  /** @type {(connection: import("./source.js").Connection) => void} */
  onconnection = () => {};

  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {Map<number, Request>} */
  #requests = new Map();
  /** @type {import("./source.js").Listener["records"] | undefined} Set once a run is opened. */
  #onrecords;
  /** @type {import("./outline.js").Outline | undefined} Set once it is filled, from when on the log is followed. */
  #outline;
  /** @type {Refusal | undefined} */
  #refusal;
  #lastId = 0;
  #failures = 0;
  #patienceMs = SILENCE_MS;
  #watchdog = 0;
  /** @type {{token: string, run?: string, run_id?: string, pulse: true}} */
  #identity;
  #url;

  /**
   * @param {string} token
   * @param {string} [run] Without it, the token's own run. An admin token has none, and can then only list runs.
   * @param {string} [url]
   */
  constructor(token, run, url = new URL("ws", location.href).href.replace(/^http/, "ws")) {
    this.#identity = { token, run, pulse: true };
    this.#url = url;
    this.#connect();
  }

  /**
   * The runs that the token may see, each as `run show` describes it.
   * @returns {Promise<Record<string, any>[]>}
   */
  async runs() {
    return (await this.#ask({ op: "runs" })).runs;
  }

  /** @returns {Promise<import("../ui/glance.js").Present | null>} Nothing for a run that is short. */
  async glance() {
    return (await this.#ask({ op: "glance" })).present;
  }

  /** @type {Source["open"]} */
  async open(outline, listener) {
    [this.onconnection, this.#onrecords] = [listener.connection, listener.records];
    const [{ name, actions, run }] = await Promise.all([this.#ask({ op: "open" }), this.#fill(outline)]);
    this.#outline = outline;
    this.#follow();
    return { name, actions, run };
  }

  /** @type {Source["range"]} */
  async range(first, last) {
    return (await this.#ask({ op: "range", from: first, to: last })).records;
  }

  /** @type {Source["pick"]} */
  async pick(offsets) {
    return (await this.#ask({ op: "pick", offsets: offsets.slice(0, 500) })).records;
  }

  /** @type {Source["snapshot"]} */
  async snapshot(offset) {
    return (await this.#ask({ op: "snapshot", at: offset })).snapshot;
  }

  /** @type {Source["search"]} */
  search(text, from, to) {
    return this.#ask({ op: "search", text, from, to });
  }

  /** @type {Source["artifact"]} */
  async artifact(ref, run) {
    return (await this.#ask({ op: "artifact", ref, ...this.#within(run) })).text;
  }

  /** @type {Source["command"]} */
  async command(op, args, run) {
    if (this.#socket?.readyState !== WebSocket.OPEN)
      throw new Refusal("unsent", "The broker is not connected, so nothing was sent.");
    return (await this.#ask({ op: "command", command: op, arguments: args, ...this.#within(run) })).answer;
  }

  close() {
    this.onconnection = () => {};
    this.#end(new Refusal("closed", "This view was closed."));
  }

  /** @param {string | undefined} run */
  #within(run) {
    return run === this.#identity.run ? {} : { in: run };
  }

  /** The gateway makes each page while the one before it is taken in. @param {import("./outline.js").Outline} outline */
  async #fill(outline) {
    let page = await this.#ask({ op: "outline", from: 1 });
    while (page.last < page.end) {
      const next = this.#ask({ op: "outline", from: page.last + 1 });
      outline.addPage(page);
      this.onconnection({ state: "connecting", progress: page.last / page.end });
      page = await next;
    }
    outline.addPage(page);
  }

  /**
   * @param {Record<string, unknown>} frame
   * @returns {Promise<any>}
   */
  #ask(frame) {
    if (this.#refusal) return Promise.reject(this.#refusal);
    return new Promise((resolve, reject) => {
      const request = { frame: { ...frame, id: ++this.#lastId }, resolve, reject };
      this.#requests.set(this.#lastId, request);
      this.#send(request.frame);
    });
  }

  /** @param {Record<string, unknown>} frame */
  #send(frame) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify({ ...frame, ...this.#identity }));
  }

  #follow() {
    if (this.#outline) this.#send({ op: "subscribe", from: this.#outline.head + 1 });
  }

  #connect() {
    if (this.#refusal) return;
    this.#socket = new WebSocket(this.#url);
    this.#socket.onopen = () => {
      this.#follow();
      for (const { frame } of this.#requests.values()) this.#send(frame);
      // Pulses begin with the first frame, and the list of runs may have none to send again.
      if (!this.#outline && !this.#requests.size) this.#send({ op: "runs" });
    };
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = () => this.#lose();
    this.#watch();
  }

  #watch() {
    clearTimeout(this.#watchdog);
    this.#watchdog = setTimeout(() => {
      // On a slow link, one long answer can hold up the pulses behind it.
      if (this.#socket?.readyState === WebSocket.OPEN && this.#awaitsMuch())
        this.#patienceMs = Math.min(2 * this.#patienceMs, LONGEST_SILENCE_MS);
      this.#lose();
    }, this.#patienceMs);
  }

  #awaitsMuch() {
    return [...this.#requests.values()].some(({ frame }) => frame.op !== "runs" && frame.op !== "command");
  }

  #lose() {
    clearTimeout(this.#watchdog);
    if (this.#refusal) return;
    if (this.#socket) Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    for (const [id, { frame, reject }] of this.#requests) {
      if (frame.op !== "command") continue;
      this.#requests.delete(id);
      reject(new Refusal("unavailable", "The connection dropped, so this may or may not have happened."));
    }
    this.onconnection({ state: "down" });
    setTimeout(() => this.#connect(), RETRY_MS[Math.min(this.#failures++, RETRY_MS.length - 1)]);
  }

  /** @param {Record<string, any>} frame */
  #receive(frame) {
    const request = this.#requests.get(frame.id);
    this.#requests.delete(frame.id);
    // From now on the gateway refuses another run that has come to have this one's name.
    this.#identity.run_id ??= frame.run_id;
    if (frame.op === "pulse" && !this.#awaitsMuch()) this.#patienceMs = SILENCE_MS;
    // An answer may come from the gateway's memory, and so says nothing of NATS.
    if (frame.op === "pulse" || frame.op === "records") this.#watch();
    if (frame.op === "pulse") this.onpulse();
    else if (frame.op === "error") {
      const refusal = new Refusal(frame.code, frame.message);
      request?.reject(refusal);
      if (frame.final) this.#end(refusal);
    } else if (request) request.resolve(frame);
    else if (frame.op === "records") this.#onrecords?.(frame.records);
    // With no log to catch up with, a pulse is all that there is to wait for.
    if (frame.op === "live" || (frame.op === "pulse" && !this.#onrecords && this.#failures)) {
      this.#failures = 0;
      this.onconnection({ state: "open" });
    }
  }

  /** @param {Refusal} refusal */
  #end(refusal) {
    this.#refusal ??= refusal;
    this.#socket?.close();
    for (const { reject } of this.#requests.values()) reject(refusal);
    this.#requests.clear();
    this.onconnection({ state: "refused", refusal });
  }
}
