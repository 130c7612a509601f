// A task's calls, put together into one conversation in which each message stands once.
// Everything in it has the offset at which it became known, so that it can be shown as it stood at any moment.

import { promptMessages, replyMessage } from "./messages.js";
import { orRefusal, Refusal } from "./source.js";

/** @typedef {import("./outline.js").LogRecord} LogRecord */
/** @typedef {import("./messages.js").Message} Message */
/** @typedef {{task: string} | {agent: string}} Topic A task, or what an agent has done outside any. */
/** @typedef {{offset: number, text: string, images: string[], failed: boolean, record?: LogRecord}} Result */
/** @typedef {import("./messages.js").ToolUse & {result?: Result, approvals?: LogRecord[]}} Use */
/**
 * @typedef {object} Entry
 * @property {"event" | Message["role"]} role A `tool` is a call that no reply is known to have asked for.
 * @property {number} offset
 * @property {string} text
 * @property {string[]} images
 * @property {Use[]} uses
 * @property {{offset: number, text: string}} [thinking]
 * @property {LogRecord} [record] An event's, or the call that gave a reply. A reply that a host only quotes has none.
 * @property {LogRecord} [estimate] What a call that was not measured was charged.
 */

export const CALLS = ["model_call", "tool_call", "tool_denied"];
const EVENTS = ["claimed", "failed", "lapsed", "released", "unfunded", "done", "dead", "cancelled", "requeued"];
const KINDS = [
  ...CALLS,
  ...EVENTS.map((each) => `task_${each}`),
  "spend_estimated",
  "approval_asked",
  "approval_decided",
  "guard_acted",
  "guard_blocked",
  "task_marked",
];
const TEXTS = ["prompt", "response", "thinking", "arguments", "result", "reason"];
const BATCH_RECORDS = 100;

/** A guardrail's judge replies too. @param {Entry} entry */
const isOwnReply = ({ role, record }) => role === "assistant" && !record?.meta?.guard;

export class Conversation {
  /** @type {Entry[]} */
  entries = [];

  /** @type {number[]} */
  #offsets = [];
  #scanned = 0;
  #read = 0;
  #reading = false;
  /** @type {Map<number, Entry>} By the offset of the call, and by that of its reservation. */
  #replies = new Map();
  /** @type {Map<string, Use>} */
  #uses = new Map();
  /** @type {string | undefined} */
  #failedPrompt;
  #player;
  #changed;

  /**
   * @param {Pick<import("./player.js").Player, "outline" | "records" | "source">} player
   * @param {Topic} topic
   * @param {() => void} changed Called when more has been read.
   */
  constructor(player, topic, changed) {
    this.#player = player;
    this.topic = topic;
    this.#changed = changed;
  }

  /** Reads on as far as an offset, and says whether it is there already. @param {number} offset */
  reach(offset) {
    const { outline } = this.#player;
    for (const at of outline.find({ ...this.topic, kinds: KINDS }, { from: this.#scanned + 1, step: 1 })) {
      if ("task" in this.topic || !outline.subject[at]) this.#offsets.push(at);
    }
    this.#scanned = outline.head;
    const batch = this.#offsets.slice(this.#read, this.#read + BATCH_RECORDS).filter((at) => at <= offset);
    if (batch.length && !this.#reading) orRefusal(this.#readAll(batch));
    return !batch.length;
  }

  /** A refusal is final, and leaves it reading. @param {number[]} offsets */
  async #readAll(offsets) {
    this.#reading = true;
    const records = await this.#player.records(offsets);
    for (const record of await Promise.all(records.map((each) => this.#withTexts(each)))) {
      if (record.kind === "model_call") await this.#modelCall(record);
      else this.#other(record);
    }
    this.#read += offsets.length;
    this.#reading = false;
    this.#changed();
  }

  /** @param {LogRecord} stored */
  async #withTexts(stored) {
    const record = { ...stored };
    for (const field of TEXTS.filter((each) => stored[`${each}_ref`])) {
      const text = await orRefusal(this.#player.source.artifact(stored[`${field}_ref`]));
      record[field] = text instanceof Refusal ? `${stored[`${field}_preview`]}… [${text.message}]` : text;
    }
    return record;
  }

  /** @param {LogRecord} record */
  async #modelCall({ prompt = "", response = "", thinking = "", ...record }) {
    const { offset, follows } = record;
    const before = this.#replies.get(follows);
    // A call that is tried again repeats its prompt.
    if (prompt !== this.#failedPrompt) {
      const asked = [...(before ? [] : await this.#inherited(follows, offset)), ...promptMessages(prompt)];
      const echo = asked.find(({ role }) => role !== "system");
      for (const each of asked) {
        if (before && each === echo && each.role === "assistant") this.#noteEcho(before, each, offset);
        else this.#add(each, offset);
      }
    }
    this.#failedPrompt = record.code ? prompt : undefined;
    const said = replyMessage(response, record);
    const reply = this.#push({ ...said, role: "assistant", thinking: said.thinking || thinking }, offset, record);
    this.#replies.set(offset, reply).set(record.reservation, reply);
  }

  /**
   * The proxy logs a message once, even if it was another task that sent it first.
   * @param {number | undefined} follows
   * @param {number} offset Of the call that follows.
   */
  async #inherited(follows, offset) {
    const prompts = [];
    while (follows && follows < offset) {
      const [record] = await this.#player.records([follows]);
      if (record.kind !== "model_call") break;
      prompts.unshift(promptMessages((await this.#withTexts(record)).prompt ?? ""));
      [offset, follows] = [follows, record.follows];
    }
    return prompts.flat();
  }

  /**
   * A host sends a reply back in its next request, with the ids of its calls, which the proxy's text lacks.
   * @param {Entry} reply
   * @param {Message} echo
   * @param {number} offset
   */
  #noteEcho(reply, { uses, thinking }, offset) {
    if (thinking) reply.thinking ??= { offset, text: thinking };
    for (const [at, { id, name }] of uses.entries()) {
      if (id && reply.uses[at]) this.#uses.set(id, reply.uses[at]);
      else if (id) this.#uses.set(id, this.#callAlone(name, uses[at].arguments, offset));
    }
  }

  /**
   * @param {Message} message
   * @param {number} offset
   */
  #add(message, offset) {
    const { role, call = "", tool = "a tool", text, images, failed = false } = message;
    if (role !== "tool") return void this.#push(message, offset);
    // One that has a record of its own comes again in the next prompt.
    (this.#uses.get(call) ?? this.#callAlone(tool, "", offset)).result ??= { offset, text, images, failed };
  }

  /** @param {LogRecord} record */
  #other(record) {
    const { kind, offset, call, code } = record;
    // A model agent makes its calls one at a time, so it is the first without a result that waits for a person.
    const isOnACall = kind.startsWith("approval_") && record.tool !== "guardrail";
    const reply = isOnACall ? this.entries.findLast(isOwnReply) : undefined;
    const waiting = reply?.record?.meta?.via !== "proxy" && reply?.uses.find(({ result }) => !result);
    if (kind === "tool_call") {
      const asked = this.#uses.get(call);
      const use = asked && !asked.result ? asked : this.#callAlone(record.tool, record.arguments ?? "", offset);
      use.result = { offset, text: record.result ?? "", images: [], failed: Boolean(code), record };
      if (call) this.#uses.set(call, use);
    } else if (waiting) {
      waiting.approvals = [...(waiting.approvals ?? []), record];
    } else if (kind === "spend_settled" && this.#replies.has(record.reservation)) {
      /** @type {Entry} */ (this.#replies.get(record.reservation)).estimate = record;
    } else {
      const text = record.result ?? record.reason ?? "";
      this.entries.push({ role: "event", offset, text, images: [], uses: [], record });
    }
  }

  /**
   * @param {string} name
   * @param {string} given
   * @param {number} offset
   * @returns {Use}
   */
  #callAlone(name, given, offset) {
    const uses = [{ name, arguments: given }];
    this.entries.push({ role: "tool", offset, text: "", images: [], uses });
    return uses[0];
  }

  /**
   * @param {Message} message
   * @param {number} offset
   * @param {LogRecord} [record]
   */
  #push({ role, text, images, uses, thinking }, offset, record) {
    /** @type {Entry} */
    const entry = {
      role,
      offset,
      text,
      images,
      uses,
      record,
      thinking: thinking ? { offset, text: thinking } : undefined,
    };
    for (const use of uses) if (use.id) this.#uses.set(use.id, use);
    this.entries.push(entry);
    return entry;
  }
}

/**
 * The conversation that a call is a part of.
 * @param {import("./outline.js").Outline} outline
 * @param {number} offset
 * @returns {Topic}
 */
export function topicAt(outline, offset) {
  const task = outline.taskAt(offset);
  return task === undefined ? { agent: outline.agentAt(offset) } : { task };
}
