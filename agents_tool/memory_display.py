"""How `memory` shows spaces and items."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agents_tool import display
from agents_tool.output import Styled, print_table, say, say_block
from felix_broker.core.wording import counted, listed

if TYPE_CHECKING:
    from felix_broker.client.admin import Admin
    from felix_broker.client.memory_dicts import SpaceSummary


def show_items(items: Sequence[Mapping[str, Any]], if_none: str) -> None:
    for item in items:
        origin = f"{item['author']}{f' in {run}' if (run := item['run']) else ''}, {display.moment(item['time_ms'])}"
        kind = [f"  {item['kind']}"] * (item["kind"] != "note")
        mark = [Styled("  after reading untrusted text", "yellow")] * item["untrusted"]
        say(Styled(item["id"], "bold"), Styled(f"  {origin}", "dim"), *kind, *mark)
        say_block(item["text"])
    if not items:
        say(if_none)


def show_spaces(spaces: Sequence["SpaceSummary"]) -> None:
    rows = [
        [each["space"], f"{each['items']:,}", f"{each['bytes']:,}", str(len(each["callers"])), _ranking(each)]
        for each in spaces
    ]
    if rows:
        print_table(["SPACE", "ITEMS", "BYTES", "CALLERS", "FOUND BY"], rows)
    else:
        say("No spaces yet. Make one with `agents-tool memory add SPACE TEXT`.")


async def what_is_not_shown(admin: "Admin", name: str) -> str:
    """Why a search or a list of the shared items may lack what was expected."""
    hints = []
    for space in [each for each in await admin.memory_spaces() if each["space"] == name.lower()]:
        if callers := space["callers"]:
            names = {key["caller"]: key["name"] for key in await admin.key_list() if not key["revoked"]}
            whose, count = listed([names.get(each, each) for each in callers]), sum(callers.values())
            hints.append(f"Callers have {counted(count, 'item')} of their own. Pass --caller: {whose}.")
        if space["vectors"] and (problem := space["vectors"]["problem"]):
            hints.append(f"The embedder failed, so only words are matched. {problem}")
    return " ".join(hints)


def _ranking(space: "SpaceSummary") -> str:
    if (vectors := space["vectors"]) is None:
        return "words"
    waiting = f", {counted(vectors['waiting'], 'item')} to go" if vectors["waiting"] else ""
    return f"words and {vectors['embedder']}{waiting}{f', which fails. {why}' if (why := vectors['problem']) else ''}"
