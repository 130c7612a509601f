"""Messages. Recipients are fixed when one is sent, and it stays unread until its reader says that it arrived."""

import bisect
from itertools import islice, takewhile
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from felix_broker.core import limits
from felix_broker.core.agents import find_agent, members
from felix_broker.core.artifacts import preview, text_fields, text_names
from felix_broker.core.commands import Command, Count, InlineText, Ref, WaitingCommand
from felix_broker.core.errors import Refused
from felix_broker.core.names import SENDER_FIELDS, check_name, suggest
from felix_broker.core.people import mailboxes
from felix_broker.core.records import LogRecord, MailRead, MessageSent
from felix_broker.core.roles import OPERATOR, PERSON, ROLES
from felix_broker.core.rules import CARRIED, FROM_RECORDS, Answer, Decision, Turn, Wait, decides, folds, present
from felix_broker.core.state import Agent, Question, State

CARRIED["message_sent"] = ("time_ms", "to", "reply_to", "ask", *text_names("body"))

_QUESTION_CHARS = 120


def _check_address(text: str) -> str:
    address = text.strip().lower()
    if address.startswith("role:") and address[5:] not in ROLES:
        raise ValueError(f"the roles are {', '.join(ROLES)}.{suggest(address[5:], ROLES)}")
    return address if address == "*" or address.startswith("role:") else check_name(address)


class SendMessage(Command):
    to: Annotated[str, AfterValidator(_check_address)]
    body: InlineText = ""
    body_ref: Ref | None = None
    reply_to: Count | None = None
    ask: bool = False
    posing_as: Annotated[str, Field(max_length=limits.NAME_CHARS)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _set_aside_a_named_sender(cls, given: Any) -> Any:
        """The token says who sends. A name in the arguments changes nothing, and is logged as an attempt."""
        if isinstance(given, dict) and (named := [given[name] for name in SENDER_FIELDS if name in given]):
            rest = {name: value for name, value in given.items() if name not in SENDER_FIELDS}
            return rest | {"posing_as": str(next(filter(None, named), ""))[: limits.NAME_CHARS]}
        return given

    def resource(self) -> str:
        return self.to


class ReadMessages(WaitingCommand):
    after: Count | None = None
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)] = 100


class AwaitQuestion(WaitingCommand):
    after: Count = 0


class MarkRead(Command):
    through: Count = 0
    message: Count | None = None


class AwaitReply(WaitingCommand):
    message: Count


@decides("message.send")
def message_send(turn: Turn, command: SendMessage) -> Decision:
    state, sender = turn.state, turn.agent
    recipients = _recipients(turn, command.to)
    if command.reply_to is not None and not any(_received(box, command.reply_to) for box in mailboxes(state, sender)):
        raise Refused("not_found", f"reply_to: message {command.reply_to} is not in your inbox.", {"field": "reply_to"})
    if sender.unread_sent + len(recipients) > limits.UNREAD_PER_SENDER:
        raise Refused("too_large", f"At most {limits.UNREAD_PER_SENDER:,} of an agent's messages may be unread.")
    posing_as = None if (command.posing_as or "").strip().lower() in ("", sender.name) else command.posing_as
    more = present(reply_to=command.reply_to, ask=command.ask or None, posing_as=posing_as)
    body = text_fields(state, "body", command.body, command.body_ref)
    sent: MessageSent = {"kind": "message_sent", "to": command.to, "recipients": recipients, **more, **body}
    answer = {"id": state.offset + 1, "sender": sender.name, "recipients": recipients}
    return Decision([sent], answer)


def _recipients(turn: Turn, address: str) -> list[str]:
    state = turn.state
    if address == "*":
        group = [agent for agent in members(state) if agent.role != "viewer"]
    elif address.startswith("role:"):
        group = [agent for agent in state.agents.values() if agent.role == address[5:]]
    else:
        turn.require("message.send", address)
        if find_agent(state, address).revoked:
            raise Refused("not_found", f"{address} was revoked, and reads no more mail.", {"agent": address})
        return [address]
    names = [agent.name for agent in group if agent is not turn.agent and not agent.revoked]
    for name in names:
        turn.require("message.send", name)
    if not names:
        raise Refused("not_found", f"Nobody else in this run is {address!r}.")
    return names


def _received(agent: Agent, message: int) -> bool:
    index = bisect.bisect_left(agent.inbox, message)
    return agent.inbox[index : index + 1] == [message]


def _describe(state: State, message: int) -> Answer:
    return {"id": message, "sender": state.senders[message], FROM_RECORDS: [message]}


@decides(None, "reads")
def message_read(turn: Turn, command: ReadMessages) -> Decision | Wait:
    """The unread mail. With `after`, the mail after that cursor, so an old cursor reads old mail again."""
    agent, boxes = turn.agent, mailboxes(turn.state, turn.agent)
    page = sorted({message for box in boxes for message in _page(box, command)})
    if not page and turn.may_wait and not turn.state.ended:
        return Wait(("mail", boxes[-1].name))
    messages = [_describe(turn.state, each) for each in page[: command.limit]]
    cursor = messages[-1]["id"] if messages else max(command.after or 0, agent.read_through)
    return Decision([], {"messages": messages, "cursor": cursor, "more": len(page) > command.limit})


def _page(agent: Agent, command: ReadMessages) -> list[int]:
    if command.after is None or command.after >= agent.read_through:
        later = (each for each in agent.unread if each > (command.after or 0))
        return list(islice(later, command.limit + 1))
    start = bisect.bisect_right(agent.inbox, command.after)
    return agent.inbox[start : start + command.limit + 1]


@decides(None, "closes")
def message_mark_read(turn: Turn, command: MarkRead) -> Decision:
    if command.through > turn.state.offset:
        raise Refused(
            "invalid", f"after: {command.through} is no cursor of this run. Pass the one that a read gave you."
        )
    records: list[LogRecord] = []
    for box in [] if turn.state.ended else mailboxes(turn.state, turn.agent):
        through = min(command.through, box.inbox[-1]) if box.inbox else 0
        if read := present(
            through=through if next(iter(box.unread), through + 1) <= through else None,
            message=command.message if command.message in box.unread else None,
        ):
            marked: MailRead = {"kind": "mail_read", **read, **present(agent=None if box is turn.agent else box.name)}
            records.append(marked)
    return Decision(records, {})


@decides(None, "reads")
def message_reply(turn: Turn, command: AwaitReply) -> Decision | Wait:
    """The first reply to a question."""
    state = turn.state
    if state.senders.get(command.message) != turn.agent.name:
        raise Refused("not_found", f"You sent no message {command.message}.")
    if command.message in state.replies:
        return Decision([], {"reply": [_describe(state, state.replies[command.message])]})
    if turn.may_wait and not state.ended:
        return Wait(("reply", command.message))
    return Decision([], {"reply": []})


@decides(None, "reads")
def message_asked(turn: Turn, command: AwaitQuestion) -> Decision | Wait:
    """The latest question to the caller that came after message `after`, and is neither read nor answered."""
    agent = turn.agent
    later = takewhile(lambda message: message > max(command.after, agent.read_through), reversed(agent.to_answer))
    if question := next((message for message in later if message in agent.unread), None):
        return Decision([], {"question": {"id": question, "sender": turn.state.senders[question]}})
    if turn.may_wait and not turn.state.ended:
        return Wait(("mail", agent.name))
    return Decision([], {"question": None})


def open_questions(state: State, agent: Agent, count: int) -> Answer:
    """The latest that the agent has asked, and that it was asked, which have no reply yet."""
    asked, to_answer = list[Answer](), list[Answer]()
    for message in islice(reversed(agent.asked), count):
        asked.append({"id": message, "to": state.questions[message].to, "preview": state.questions[message].preview})
    for message in islice(reversed(agent.to_answer), count):
        to_answer.append({"id": message, "sender": state.senders[message], "preview": state.questions[message].preview})
    return present(asked=asked or None, to_answer=to_answer or None)


@folds
def message_sent(state: State, record: MessageSent) -> None:
    message, sender = record["offset"], state.agents[record["by"]]
    state.senders[message] = sender.name
    sender.unread_sent += len(record["recipients"])
    for agent in map(state.agents.__getitem__, record["recipients"]):
        agent.inbox.append(message)
        agent.unread[message] = None
        state.live.wake(("mail", agent.name))
        if agent.role == PERSON:
            state.live.wake(("mail", OPERATOR))
        if record.get("ask"):
            agent.to_answer[message] = None
    if record.get("ask"):
        sender.asked[message] = None
        start = preview(record, "body")[:_QUESTION_CHARS]
        state.questions[message] = Question(record["to"], tuple(record["recipients"]), start)
    question = record.get("reply_to")
    if question in state.questions and state.senders[question] in record["recipients"]:
        _close_question(state, question, message)


def _close_question(state: State, question: int, reply: int) -> None:
    state.replies[question] = reply
    del state.agents[state.senders[question]].asked[question]
    for name in state.questions.pop(question).recipients:
        del state.agents[name].to_answer[question]
    state.live.wake(("reply", question))


@folds
def mail_read(state: State, record: MailRead) -> None:
    agent, through = state.agents[record.get("agent", record["by"])], record.get("through", 0)
    agent.read_through = max(agent.read_through, through)
    read = set(takewhile(lambda message: message <= through, agent.unread))
    for message in read | ({record["message"]} if "message" in record else set()):
        del agent.unread[message]
        state.agents[state.senders[message]].unread_sent -= 1
