// The gateway's `/ws`. A dropped connection resumes from the last offset, and unanswered reads are sent again.

import { Refusal } from "./source.js";

/** @typedef {import("./source.js").Source} Source */
/** @typedef {{frame: Record<string, unknown>, resolve: (answer: any) => void, reject: (error: Refusal) => void}} Request */

const RETRY_MS = [100, 250, 500, 1000, 2000];

/** @implements {Source} */
export class SocketSource {
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {Map<number, Request>} */
  #requests = new Map();
  /** @type {import("./source.js").Listener | undefined} */
  #listener;
  /** @type {import("./outline.js").Outline | undefined} Set once it is filled, from when on the log is followed. */
  #outline;
  /** @type {Refusal | undefined} */
  #refusal;
  #lastId = 0;
  #failures = 0;
  #identity;
  #url;

  /**
   * @param {string} token
   * @param {string} [run] Without it, the token's own run. An admin token has none, and can then only list runs.
   * @param {string} [url]
   */
  constructor(token, run, url = new URL("ws", location.href).href.replace(/^http/, "ws")) {
    this.#identity = { token, run };
    this.#url = url;
    this.#connect();
  }

  /**
   * The runs that the token may see, each as `run show` describes it.
   * @param {(connection: import("./source.js").Connection) => void} [onConnection]
   * @returns {Promise<Record<string, any>[]>}
   */
  async runs(onConnection) {
    if (onConnection) this.#listener ??= { connection: onConnection, records() {} };
    return (await this.#ask({ op: "runs" })).runs;
  }

  /** @type {Source["open"]} */
  async open(outline, listener) {
    this.#listener = listener;
    const [{ name, actions }] = await Promise.all([this.#ask({ op: "open" }), this.#fill(outline)]);
    this.#outline = outline;
    this.#follow();
    return { name, actions };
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
  search(text, from) {
    return this.#ask({ op: "search", text, from });
  }

  /** @type {Source["artifact"]} */
  async artifact(ref) {
    return (await this.#ask({ op: "artifact", ref })).text;
  }

  /** @type {Source["command"]} */
  async command(op, args) {
    if (this.#socket?.readyState !== WebSocket.OPEN) throw new Refusal("unavailable", "The broker is not connected.");
    return (await this.#ask({ op: "command", command: op, arguments: args })).answer;
  }

  close() {
    this.#listener = undefined;
    this.#end(new Refusal("closed", "This view was closed."));
  }

  /** The gateway makes each page while the one before it is taken in. @param {import("./outline.js").Outline} outline */
  async #fill(outline) {
    let page = await this.#ask({ op: "outline", from: 1 });
    while (page.last < page.end) {
      const next = this.#ask({ op: "outline", from: page.last + 1 });
      outline.addPage(page);
      this.#listener?.connection({ state: "connecting", progress: page.last / page.end });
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
    };
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = () => {
      if (this.#refusal) return;
      for (const [id, { frame, reject }] of this.#requests) {
        if (frame.op !== "command") continue;
        this.#requests.delete(id);
        reject(new Refusal("unavailable", "The connection dropped, so this may or may not have happened."));
      }
      this.#listener?.connection({ state: "down" });
      setTimeout(() => this.#connect(), RETRY_MS[Math.min(this.#failures++, RETRY_MS.length - 1)]);
    };
  }

  /** @param {Record<string, any>} frame */
  #receive(frame) {
    const request = this.#requests.get(frame.id);
    this.#requests.delete(frame.id);
    if (frame.op === "error") {
      const refusal = new Refusal(frame.code, frame.message);
      request?.reject(refusal);
      if (frame.final) this.#end(refusal);
    } else if (request) request.resolve(frame);
    else if (frame.op === "records") this.#listener?.records(frame.records);
    else if (frame.op === "live") {
      this.#failures = 0;
      this.#listener?.connection({ state: "open" });
    }
  }

  /** @param {Refusal} refusal */
  #end(refusal) {
    this.#refusal ??= refusal;
    this.#socket?.close();
    for (const { reject } of this.#requests.values()) reject(refusal);
    this.#requests.clear();
    this.#listener?.connection({ state: "refused", refusal });
  }
}
