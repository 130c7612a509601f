"""Sending, asking and reading. No tool marks mail as read: its answer says what it showed, for `receipts`."""

from typing import Any

from felix_broker.core.names import SENDER_FIELDS
from felix_mcp.answers import CONTENT_BYTES, Answer, as_data, leading_items, size
from felix_mcp.arguments import Position, Seconds, Text
from felix_mcp.caller import Caller
from felix_mcp.calls import LONGEST_WAIT_S
from felix_mcp.definitions import tool
from felix_mcp.receipts import WithMail
from felix_mcp.refs import shrunk_message, shrunk_reply

_PAGE_MESSAGES = 80
_RECIPIENTS_BYTES = 600
_DATA = as_data("body", "sender")


@tool("message.send", "adds", unlisted=SENDER_FIELDS)
async def message_send(caller: Caller, to: str, body: Text, reply_to: int | None = None, **named: Any) -> Answer:
    """Mail a name, role:ROLE or *. Answer a question with reply_to."""
    return _sent(vars(await caller.agent.message_send(to, body, reply_to, posing_as=_other_name(caller, named))))


@tool("message.send", "adds", unlisted=SENDER_FIELDS)
async def message_ask(caller: Caller, to: str, body: Text, wait_s: Seconds = LONGEST_WAIT_S, **named: Any) -> Answer:
    """Ask and wait. A late reply comes as mail."""
    sent = await caller.agent.message_ask(to, body, wait_s, mark_read=False, posing_as=_other_name(caller, named))
    answer = _sent(vars(sent))
    if sent.reply is None:
        return answer | {"reply": None, "more": "No reply yet. Do not ask again: it will arrive in message_read."}
    reply = shrunk_reply(vars(sent.reply), CONTENT_BYTES - size(answer))
    return WithMail(answer | _DATA | {"reply": reply}, [sent.reply.id])


@tool(None, "adds")
async def message_read(caller: Caller, after: Position | None = None, wait_s: float = 0) -> Answer:
    """Read unread mail, or all after a message id."""
    # The client's own method would take `after` as proof that all mail before it was seen.
    found = await caller.agent.call("message_read", after=after, wait_s=wait_s, limit=_PAGE_MESSAGES)
    page = leading_items((shrunk_message(each, CONTENT_BYTES - 1) for each in found["messages"]), CONTENT_BYTES)
    if not page:
        return {"messages": [], "cursor": found["cursor"]}
    ids = [message["id"] for message in page]
    answer = _DATA | {"messages": page, "cursor": ids[-1]}
    if found["more"] or len(page) < len(found["messages"]):
        answer["more"] = f"Call message_read with after={ids[-1]} for the rest."
    if after is not None:
        oldest = (await caller.agent.call("message_read", limit=1))["messages"]
        # Either it is all old mail, or `after` skipped some that is unread, which a cursor must not pass.
        if not oldest or oldest[0]["id"] not in ids:
            return answer
        ids = ids[ids.index(oldest[0]["id"]) :]
    return WithMail(answer, ids, through=ids[-1])


def _other_name(caller: Caller, named: dict[str, Any]) -> str | None:
    return next((str(name) for name in named.values() if name not in (None, "", caller.agent.name)), None)


def _sent(sent: Answer) -> Answer:
    shown = leading_items(sent["recipients"], _RECIPIENTS_BYTES)
    count = {"recipient_count": len(sent["recipients"])} if len(shown) < len(sent["recipients"]) else {}
    return {"id": sent["id"], "sender": sent["sender"], "recipients": shown} | count


TOOLS = (message_send, message_ask, message_read)
