// The gateway's REST API, for what is not a run's log.

import { Refusal } from "./source.js";

export class Rest {
  #token;

  /** @param {string} token */
  constructor(token) {
    this.#token = token;
  }

  /**
   * Throws a `Refusal`.
   * @param {string} method
   * @param {string} path Under `/api/v1/`.
   * @param {object} [body]
   */
  async json(method, path, body) {
    const response = await this.#send(method, path, body);
    return response.json().catch(unreachable);
  }

  /**
   * The data of each event, until the stream ends or breaks.
   * @param {string} path
   * @returns {AsyncGenerator<Record<string, any>>}
   */
  async *events(path) {
    const { body } = await this.#send("GET", path);
    const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; ; ) {
      const { value, done } = await reader.read().catch(unreachable);
      if (done) return;
      const lines = (rest + value).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [body]
   */
  async #send(method, path, body) {
    const headers = { Authorization: `Bearer ${this.#token}`, "Content-Type": "application/json" };
    const response = await fetch(`api/v1/${path}`, { method, headers, body: JSON.stringify(body) }).catch(unreachable);
    if (response.ok) return response;
    const { error } = await response.json().catch(unreachable);
    throw new Refusal(error.code, error.message);
  }
}

/** @returns {never} */
function unreachable() {
  throw new Refusal("unavailable", "The gateway is not answering.");
}
