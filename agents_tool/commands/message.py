"""`message send`, `list` and `read`."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from agents_tool.access import open_run
from agents_tool.options import asynchronous, duration, on_broker, run_argument, tenant_option, text_or_file
from agents_tool.output import Styled, json_option, print_json, say, say_block
from felix_broker.core.wording import listed

if TYPE_CHECKING:
    from felix_broker.client.agent import Agent


@click.group("message")
def group() -> None:
    """Write to agents, and read what they write."""


@group.command()
@run_argument
@click.argument("to")
@click.argument("body", required=False)
@click.option("--file", "-f", metavar="F", help="Take the body from F, or from stdin for -.")
@click.option("--reply-to", type=click.IntRange(1), metavar="ID", help="The message that this one answers.")
@tenant_option
@json_option
def send(
    run: str, to: str, body: str | None, file: str | None, reply_to: int | None, tenant: str | None, as_json: bool
) -> None:
    """Send a message. TO is a name, role:ROLE, or '*' in quotes for everyone."""
    _send(run, to, text_or_file("BODY", body, file), reply_to, tenant, as_json)


@asynchronous
async def _send(run: str, to: str, body: str, reply_to: int | None, tenant: str | None, as_json: bool) -> None:
    async with open_run(run, tenant) as client:
        sent = await client.message_send(to, body, reply_to)
    if as_json:
        print_json(vars(sent))
    else:
        say(f"Sent message {sent.id} to {listed(sent.recipients)}.")


@group.command("list")
@run_argument
@click.option("--agent", metavar="NAME", help="Only what this agent sent or received.")
@click.option("--from", "start", type=click.IntRange(0), default=1, metavar="ID", help="The first message to show.")
@on_broker
async def list_messages(run: str, agent: str | None, start: int, tenant: str | None, as_json: bool) -> None:
    """List everyone's messages, from the log. It marks nothing as read."""
    messages = []
    async with open_run(run, tenant) as client:
        async for record in client.log(start):
            if record["kind"] != "message_sent":
                continue
            if agent and agent.lower() not in (record["by"], *record["recipients"]):
                continue
            fields = ("time_ms", "to", "recipients", "ask", "reply_to", "posing_as")
            message = {"id": record["offset"], "sender": record["by"], "body": await _body(client, record)}
            messages.append(message | {name: record.get(name) for name in fields if name in record})
    _show(messages, "No messages.", as_json)


@group.command()
@run_argument
@click.option("--wait", "wait_s", type=duration, default="0", help="Wait this long for mail, if there is none.")
@click.option("--peek", is_flag=True, help="Leave it unread.")
@on_broker
async def read(run: str, wait_s: float, peek: bool, tenant: str | None, as_json: bool) -> None:
    """Read your unread mail: the operator's, or that of the agent whose token is set."""
    async with open_run(run, tenant, patient=wait_s > 0) as client:
        # Not the client's `message_read`, which marks a page as read on turning to the next.
        page = await client.call("message_read", wait_s=wait_s)
        messages = page["messages"]
        while page["more"]:
            page = await client.call("message_read", after=page["cursor"])
            messages += page["messages"]
        _show([each | {"body": await _body(client, each)} for each in messages], "No unread mail.", as_json)
        # Only now, so that mail which could not be printed is not lost.
        if messages and not peek:
            await client.message_mark_read(page["cursor"])


async def _body(client: "Agent", message: Mapping[str, Any]) -> str:
    return await client.artifact_get(message["body_ref"]) if "body_ref" in message else str(message.get("body", ""))


def _show(messages: Sequence[dict[str, Any]], if_none: str, as_json: bool) -> None:
    if as_json:
        print_json(messages)
        return
    if not messages:
        say(if_none)
    for message in messages:
        sent = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(message["time_ms"] // 1000))
        notes = f", in reply to {message['reply_to']}" if message.get("reply_to") else ""
        notes += ", asking for a reply" if message.get("ask") else ""
        posing = f" (posing as {message['posing_as']})" if "posing_as" in message else ""
        sender = Styled(message["sender"], "bold"), Styled(posing, "red")
        say(Styled(f"{message['id']}  {sent}  ", "dim"), *sender, f" to {message['to']}{notes}")
        say_block(message["body"])
