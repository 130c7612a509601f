// Where a run's records come from: the gateway's socket, or the page itself in an export.

/** @typedef {import("./outline.js").LogRecord} LogRecord */
/** @typedef {import("./outline.js").Outline} Outline */
/** @typedef {import("./run_state.js").Snapshot} Snapshot */
/**
 * @typedef {object} Connection
 * @property {"connecting" | "open" | "down" | "offline" | "refused"} state `down` mends itself, and `refused` is final.
 * @property {number} [progress] While connecting, the share of the run that has loaded.
 * @property {Refusal} [refusal]
 */
/** @typedef {{name: string, actions: string[], run?: string}} Viewer Whose the token is, what it is granted, and where. */
/**
 * @typedef {object} Listener
 * @property {(connection: Connection) => void} connection
 * @property {(records: LogRecord[]) => void} records Those after the outline's head, in order.
 */
/**
 * Reads wait out an outage, and reject only with a `Refusal`. `range` and `pick` may return only the first of those asked.
 * @typedef {object} Source
 * @property {(outline: Outline, listener: Listener) => Promise<Viewer>} open Fills the outline.
 * @property {(first: number, last: number) => Promise<LogRecord[]>} range
 * @property {(offsets: number[]) => Promise<LogRecord[]>} pick
 * @property {(offset: number) => Promise<Snapshot>} snapshot
 * @property {(text: string, from: number, to: number) => Promise<{offsets: number[], next: number}>} search Backwards; `next` is 0 once past `to`.
 * @property {(ref: string, run?: string) => Promise<string>} artifact
 * @property {(op: string, args: object, run?: string) => Promise<any>} command
 * @property {() => void} close
 */

export class Refusal extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @template Answer
 * @param {Promise<Answer>} request
 * @returns {Promise<Answer | Refusal>}
 */
export async function orRefusal(request) {
  try {
    return await request;
  } catch (error) {
    if (error instanceof Refusal) return error;
    throw error;
  }
}
