"""A backlog with a space."""

import secrets

import pytest

from tests.backlog.conftest import statuses
from tests.sandbox.conftest import MODEL
from tests.support.provider import Reply


@pytest.mark.slow
async def test_the_next_night_is_told_why_a_change_failed(night):
    night.begin()
    space, coder = (
        f"space-{secrets.token_hex(4)}",
        "if grep -q 'tabs are banned'; then echo a; else echo tab; fi > made",
    )
    check = "! grep -q tab made || { echo tabs are ban''ned; false; }"

    for run, title, code in (("a", "Stock cocoa", 1), ("b", "Paint the door", 1), ("c", "Stock more cocoa", 0)):
        night.list({"id": "one", "title": title})
        flags = ["--check", check, "--rounds", 1, "--memory", space, "--run", night.run + run]
        done = night.backlog(night.tasks, *flags, "--", "sh", "-c", coder)
        assert done.returncode == code, done.stderr

    assert len(night.stack.json("memory", "list", space)) == 2
    night.stack.json("memory", "delete", space)


async def test_only_a_change_that_landed_leaves_a_procedure(night):
    def respond(request):
        name = "good" if "Make good" in request.texts[0] else "bad"
        return Reply("Done.") if request.turn else Reply(calls=[("write", {"path": name, "text": "x"})])

    space = f"space-{secrets.token_hex(4)}"
    night.provider(respond)
    night.list("good", "bad")
    manifest = {"memory": {"space": space, "procedures": True}}
    night.plan({"model": MODEL, "tools": ["workspace"]}, "test ! -e bad", rounds=1, manifest=manifest)

    assert statuses(await night.land()) == {"good": ("landed", 1), "bad": ("failed", 1)}

    [kept] = night.stack.json("memory", "search", space, "make", "--procedures")
    assert kept["text"] == "Request: Make good\nTools, in order: write"
    night.stack.json("memory", "delete", space)
