"""A tone and a sentence for each kind of record. `wording.py` renders them for a terminal, and `sentences.js` the page.

A part of a sentence is a template, a tuple of parts, or a dict that gives the first part whose conditions all hold.
A condition is `field` (it is there, and neither false nor empty), `field=value` or `field={other}`.
In a template, `{field}` is a name, which the page emphasises, and `{field:format}` is one of the renderers' formats.
"""

Part = str | tuple["Part", ...] | dict[str, "Part"]

MARKS = {
    "message_sent": {"posing_as": "message_posed"},
    "tool_call": {"code=permission_denied": "tool_denied"},
    "spend_settled": {"estimate": "spend_estimated"},
    "turn_ended": {"outcome=failed": "turn_failed"},
    "refused": {"code=budget_exhausted": "over_limit", "code=rate_limited": "over_limit"},
}
"""Trouble that shares its kind with ordinary records goes by a name of its own, with its own tone and sentence."""

_FOR_TASK: Part = {"task": " for {task}"}
_AMOUNT: Part = {
    "microusd=0 tokens=0": "nothing",
    "tokens=0": "{microusd:dollars}",
    "microusd=0": "{tokens:count token}",
    "": "{microusd:dollars} and {tokens:count token}",
}
_BECAUSE: Part = {
    "cause=broken": ": an operator broke it",
    "cause=lost": ": its heartbeats stopped",
    "cause=timeout": ": its task ran out of time",
    "cause=revoked": ": it was revoked",
    "cause=rotated": ": its token was replaced",
    "cause=run_ended": ": the run ended",
    "cause=imported": ": the run was imported",
    "cause=budget": ", for want of budget",
    "cause=left": " on leaving",
    "cause=unnamed": ", whose claim never reached its process",
}
_AIMS = {
    "board_put": "write",
    "board_delete": "delete",
    "task_post": "post the task",
    "task_cancel": "cancel",
    "task_requeue": "requeue",
    "task_update": "change",
    "task_redo": "send back",
    "budget_set": "change the budget of",
    "lease_take": "lease",
    "message_send": "write to",
    "sandbox_connect": "connect to",
    "backlog_change": "change",
    "agent_add": "add the agent",
    "agent_rotate": "get a new token for",
    "agent_revoke": "revoke",
    "grant_add": "grant",
    "grant_remove": "take away the grant",
    "approval_decide": "decide request",
}
_REFUSED: Part = {
    "count": "{by} was refused {count:count more time}",
    "": "{by} was refused {command}: {message:text}",
}

# Each begins with its tone.
# fmt: off
SENTENCES: dict[str, tuple[Part, ...]] = {
    "run_created": ("milestone", "Run {run} began{goal:quote}"),
    "run_imported": ("milestone", "The run was imported as {run}, which voided its agents' tokens"),
    "run_ended": ("milestone", "{by} ended the run"),
    "owner_changed": ("plain", "Broker {broker:text} took charge of the run"),
    "agent_added": ("plain", "{agent} was added with the role {role:text}"),
    "agent_rotated": ("plain", "{by} gave {agent} a new token"),
    "agent_revoked": ("notice", "{by} revoked {agent}"),
    "agent_joined": ("plain", "{agent} joined"),
    "agent_left": ("plain", "{agent} left", _BECAUSE),
    "agent_lost": ("trouble", "{agent} was lost: its heartbeats stopped"),
    "invite_added": ("plain", "{by} made invite {invite:text}, for up to {max_agents:count agent}",
        " with the role {role:text}"),
    "invite_revoked": ("notice", "{by} revoked invite {invite:text}"),
    "grant_added": ("plain", "{by} granted {agent} {action:text} on {pattern}"),
    "grant_removed": ("notice", "{by} took {action:text} on {pattern} from {agent}"),
    "task_posted": ("plain", {"redo_of": "{by} sent {redo_of:text} back as {task}", "": "{by} posted {task}"},
        {"queue=default": "", "": " to {queue:text}"}, {"assignee": " for {assignee}"},
        {"after": ", after {after:count task}"}, "{title:quote}"),
    "task_updated": ("plain", "{by} updated {task}", {"body": ", with a new body", "body_ref": ", with a new body"},
        {"after": ", after {after:count task}"}, {"queue": ", in {queue:text}"},
        {"priority": ", at {priority:text} priority"}, {"assignee": ", for {assignee}", "unassigned": ", for anybody"},
        "{title:quote}"),
    "task_relinked": ("plain", "{task} now comes after {new:text}, in place of {old:text}"),
    "task_ready": ("quiet", "{task} is ready"),
    "task_stuck": ("notice", "{task} is stuck behind {on}"),
    "task_unstuck": ("quiet", "{task} is no longer stuck"),
    "task_unfunded": ("trouble", "{task} waits for its own budget to be raised"),
    "task_claimed": ("work", "{by} claimed {task}", {"attempt=1": "", "": " for attempt {attempt:text}"},
        {"taken_from": ", taking over from {taken_from}"}),
    "task_extended": ("quiet", "{by} renewed its claim on {task}{deadline_ms:term}{note:quote}"),
    "task_done": ("done", "{by} finished {task}{result:quote}"),
    "task_duplicate": ("trouble", "{by} finished {task} too late to count{result:quote}"),
    "task_failed": ("trouble", "{agent} failed attempt {attempt:text} of {task}",
        {"retry_ms": " (retry in {retry_ms:wait})"}, "{reason:quote}"),
    "task_released": ("plain", "{agent} handed back {task}", _BECAUSE),
    "task_lapsed": ("trouble", {"cause=timeout": "{agent} ran out of time", "": "{agent} went silent"},
        " during attempt {attempt:text} of {task}"),
    "task_dead": ("trouble", "{task} is dead after {attempts:count attempt}"),
    "task_cancelled": ("notice", "{by} cancelled {task}"),
    "task_requeued": ("plain", "{by} requeued {task}"),
    "board_put": ("work", "{by} wrote {key}{value:quote}"),
    "board_deleted": ("plain", "{by} deleted {key}"),
    "board_conflict": ("trouble", "{by} could not change {key}: ",
        {"author": "{author} had written version {version:text} first", "": "it does not exist"}),
    "lease_taken": ("work", "{by} leased {keys:list}", {"shared": " (shared)"}, _FOR_TASK,
        {"waited_ms": " after waiting in line"}, "{reason:quote}"),
    "lease_released": ("quiet", "{agent} released {keys:list}"),
    "lease_lapsed": ("trouble", "{agent} lost its lease on {keys:list}", _BECAUSE),
    "lease_conflict": ("trouble", "{by} asked to lease {key}, but {holder} came first",
        {"held={key}": "", "": " with {held}"}, {"deadlock": ", and waiting would deadlock"}),
    "message_sent": ("message", {"ask": "{by} asked", "reply_to": "{by} replied to", "": "{by} wrote to"},
        " {to:audience}{body:quote}"),
    "message_posed": ("refusal", "{by} tried to speak to {to:audience} as {posing_as}",
        ", and was shown under its own name{body:quote}"),
    "mail_read": ("quiet", "{by} read ", {"through": "its mail", "": "message {message:text}"}),
    "budget_set": ("plain", "The budget of ", {"scope=run": "the run", "": "{scope:scope}"}, " was ", {
        "microusd tokens": "set to {microusd:dollars} and {tokens:count token}",
        "microusd": "set to {microusd:dollars}", "tokens": "set to {tokens:count token}", "": "lifted"}),
    "spend_reserved": ("quiet", "{by} reserved ", _AMOUNT, _FOR_TASK, "{note:quote}"),
    "spend_settled": ("plain", "{agent} spent ", _AMOUNT, {"task": " on {task}"}),
    "spend_estimated": ("trouble",
        {"cause=unmeasured": "{agent} had a call that was not measured",
            "cause=lost": "{agent} lost contact during a call", "": "{agent} never settled"},
        ", and was charged an estimate of ", _AMOUNT, _FOR_TASK),
    "approval_asked": ("message", {"by=backlog tool=merge task": "{by} wants to land {task}",
        "tool": "{by} wants to use {tool}", "": "{by} asked a person"}, ", in request {offset:text}{question:quote}"),
    "approval_decided": ("plain", {"answer=approve": "{by} approved request {approval:text}",
        "answer=deny": "{by} denied request {approval:text}",
        "": "{by} answered request {approval:text}{answer:quote}"}, {"note": " ({note:text})"}),
    "model_call": ("plain", "{by} called {model}", {"code": ", which failed ({code:text})", "": (
        ": {input_tokens:count token} in, {output_tokens:count} out", {"microusd": ", {microusd:dollars}"})}),
    "tool_call": ("plain", "{by} used {tool}",
        {"code": ", which failed ({code:text}){result:quote}", "": "{arguments:quote}"}),
    "tool_denied": ("refusal", "{by} tried to use {tool}, and was refused{result:quote}"),
    "artifact_stored": ("quiet", "{by} stored a text of {bytes:count byte}"),
    "thread_opened": ("milestone", "{caller} began ", {"thread": "the thread {thread}", "": "a thread"},
        " with {service}"),
    "turn_accepted": ("plain", "{task} goes to version {version:text}", {"variant=canary": ", the canary"}),
    "turn_started": ("plain", "The runner {runner:text} took {task}"),
    "turn_ended": ("milestone", "{task} ", {"outcome=done": "was answered", "outcome=question": "ended in a question",
        "": "was cancelled{reason:quote}"}),
    "turn_failed": ("trouble", "{task} failed{reason:quote}"),
    "turn_counted": ("plain", "A turn of {run} ended as {outcome:text}, and cost ", _AMOUNT),
    "refused": ("refusal", {
        **{f"code=denied resource command={command}": f"{{by}} tried to {aim} {{resource}}, and was refused"
            for command, aim in _AIMS.items()},
        "code=denied resource": "{by} was refused {command} on {resource}: {message:text}", "": _REFUSED}),
    "over_limit": ("refusal", _REFUSED),
}
