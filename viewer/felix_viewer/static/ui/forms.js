// The forms with which a person acts on a run. A detail and Needs you show the same ones.

import { Refusal } from "../model/source.js";
import { entered, h } from "./dom.js";
import { exactly } from "./format.js";
import { audience, isLanding } from "./sentences.js";

/** @typedef {import("./actions.js").Actions} Actions */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{actions: Actions, run: string, createdMs: number}} Target A later run may have the same name. */

const NOTE_CHARS = 1000;
const ON_DENYING_A_CHANGE = "Denied with a note, it gets another round if it has one left. Without a note it ends.";
const AMOUNTS = { microusd: /^\$?\s*((\d{1,3}(,\d{3})+|\d*)(\.\d{1,6})?)$/, tokens: /^(\d{1,3}(,\d{3})+|\d+)$/ };

/**
 * @param {Target} target
 * @param {Record<string, any>} asked An `approval_asked` record, or a need with the same fields.
 */
export function decisionForm({ actions, run, createdMs }, { offset, by, tool, options }) {
  const key = `${run} ${createdMs} approval ${offset}`;
  /** @type {(answer: string, done: string, note?: string) => unknown} */
  const decide = (answer, done, note) =>
    actions.take({ key, run, command: "approval_decide", args: { approval: offset, answer, note }, done });
  if (tool) {
    const verdict = (/** @type {string} */ answer) => () =>
      decide(answer, answer === "approve" ? "Approved." : "Denied.", actions.draft(key).trim() || undefined);
    const props = { maxlength: NOTE_CHARS, placeholder: "A note. Enter denies" };
    const note = field(actions, key, "input", "A note, if you deny it", props);
    const buttons = [
      control(actions, key, "button.primary.verdict", "approve", verdict("approve")),
      control(actions, key, "button.verdict", "deny", verdict("deny")),
    ];
    const onEnter = () => actions.draft(key).trim() && verdict("deny")();
    return form(actions, key, onEnter, note, buttons, isLanding({ by, tool }) && h("p.muted", {}, ON_DENYING_A_CHANGE));
  }
  if (options.length) {
    const choice = (/** @type {string} */ option) =>
      control(actions, key, "button.option", option, () => decide(option, "Answered."));
    return form(actions, key, () => {}, h("div.options", {}, options.map(choice)));
  }
  const answer = field(actions, key, "textarea", "Your answer", { required: "" });
  const submit = () => decide(actions.draft(key), "Answered.");
  return form(actions, key, submit, answer, control(actions, key, "button.primary", "Answer"));
}

/**
 * @param {Target} target
 * @param {{to: string, reply_to?: number}} address
 * @param {Child} [chooser] What picks whom to write to.
 */
export function messageForm({ actions, run, createdMs }, address, chooser) {
  const { to, reply_to } = address;
  const key = `${run} ${createdMs} message ${reply_to ?? ""}`;
  const send = () => {
    const [args, done] = [{ ...address, body: actions.draft(key) }, `Sent to ${audience(to)}.`];
    actions.take({ key, run, command: "message_send", args, done, repeatable: !reply_to });
  };
  const body = field(actions, key, "textarea", reply_to ? `Reply to ${to}` : "Message", { required: "" });
  return form(actions, key, send, body, chooser, control(actions, key, "button.primary", "Send"));
}

/**
 * @param {Target} target
 * @param {string} task
 * @param {number} offset Of its death or its cancelling, since it may come to that again.
 * @param {{dead: boolean, isChange: boolean}} about
 */
export function requeueForm({ actions, run, createdMs }, task, offset, { dead, isChange }) {
  const key = `${run} ${createdMs} task ${offset}`;
  const send = (/** @type {string} */ command, /** @type {string} */ done) => () =>
    actions.take({ key, run, command, args: { task }, done });
  const next = isChange ? " It gets new rounds when the backlog's command is next run." : "";
  const cancel = dead && control(actions, key, "button", "Cancel it", send("task_cancel", `Cancelled ${task}.`));
  const requeue = control(actions, key, "button.primary", "Requeue");
  return form(actions, key, send("task_requeue", `Requeued ${task}.${next}`), requeue, cancel);
}

/**
 * @param {Target} target
 * @param {Record<string, any>} need With its `budget`, what the call `asks`, and for each short unit a `raise_to`.
 */
export function raiseForm({ actions, run, createdMs }, { budget, asks, raise_to: suggested }) {
  const key = `${run} ${createdMs} budget ${budget.scope} ${budget.limit_microusd} ${budget.limit_tokens}`;
  const units = /** @type {(keyof typeof AMOUNTS)[]} */ (Object.keys(suggested));
  const proposal = (/** @type {string} */ unit) =>
    unit === "tokens" ? `${suggested[unit]}` : `$${(suggested[unit] / 1e6).toFixed(2)}`;
  const typed = (/** @type {string} */ unit) => actions.draft(`${key} ${unit}`, proposal(unit));
  const raise = () => {
    const [, kind, name] = /^(\w+)\/(.+)$/s.exec(budget.scope) ?? [];
    /** @type {Record<string, string | number>} */
    const args = kind ? { [kind]: name } : {};
    for (const unit of units) {
      const digits = AMOUNTS[unit].exec(typed(unit).trim())?.[1];
      if (!digits) return actions.refuse(key, new Refusal("invalid", `Type an amount such as ${proposal(unit)}.`));
      const amount = Math.round(Number(digits.replaceAll(",", "")) * (unit === "tokens" ? 1 : 1e6));
      const least = budget[`spent_${unit}`] + asks[unit];
      if (amount < least)
        return actions.refuse(
          key,
          new Refusal("invalid", `The call needs a limit of ${exactly(least, unit)} or more.`),
        );
      args[unit] = amount;
    }
    const done = "Raised. If its runner has stopped, start it again.";
    actions.take({ key, run, command: "budget_set", args, done, repeatable: true });
  };
  const limits = units.map((unit) => {
    const label = `New limit in ${unit === "tokens" ? unit : "dollars"}`;
    const props = { value: typed(unit), inputmode: "decimal" };
    return h("label", {}, label, field(actions, `${key} ${unit}`, "input", label, props));
  });
  return units.length > 0 && form(actions, key, raise, limits, control(actions, key, "button.primary", "Raise"));
}

/**
 * @param {Actions} actions
 * @param {string} key
 * @param {() => unknown} submit
 * @param {Child[]} content
 */
function form(actions, key, submit, ...content) {
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    submit();
  };
  return h("form.compose", { key, onsubmit }, ...content, h("p.problem", { role: "alert" }, actions.problem(key)));
}

/**
 * @param {Actions} actions
 * @param {string} key
 * @param {string} selector
 * @param {string} text
 * @param {() => unknown} [act] Without it, the button submits its form.
 */
function control(actions, key, selector, text, act) {
  const onclick = (/** @type {MouseEvent} */ event) => {
    // The second click of two may land on the next item's button, which has moved up under the pointer.
    if (event.detail > 1) event.preventDefault();
    else act?.();
  };
  return h(selector, { type: act ? "button" : "submit", disabled: actions.isTaken(key), onclick }, text);
}

/**
 * @param {Actions} actions
 * @param {string} key
 * @param {"input" | "textarea"} tag
 * @param {string} label
 * @param {Record<string, unknown>} props
 */
function field(actions, key, tag, label, props) {
  const oninput = (/** @type {Event} */ event) => actions.keep(key, entered(event));
  const more = tag === "textarea" ? { rows: 2, onkeydown: submitOnEnter } : { autocomplete: "off" };
  return h(tag, { "aria-label": label, placeholder: label, value: actions.draft(key), oninput, ...more, ...props });
}

/** @param {KeyboardEvent} event */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  /** @type {HTMLTextAreaElement} */ (event.target).form?.requestSubmit();
}
