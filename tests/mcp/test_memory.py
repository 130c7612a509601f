"""A window and memory."""

import secrets


def test_a_window_has_the_tools_once_it_is_granted_a_space_and_is_told_of_them(stack, new_team):
    team, space = new_team(), f"space-{secrets.token_hex(4)}"
    host, run = team.host("window"), team.operator("run_show")["run"]
    assert [name for name in host.tools() if "memory" in name] == []
    assert host.refusal("memory_recall", space=space, query="x").startswith("denied")

    stack.json("memory", "attach", space, run, "--agent", "window")

    assert host.call("status")["spaces"] == [space]
    assert host.message(None)["method"] == "notifications/tools/list_changed"
    assert [name for name in host.tools() if "memory" in name] == ["memory_recall", "memory_remember", "memory_forget"]
    ids = [host.call("memory_remember", space=space, text=f"heron {n} " + "\x01" * 8_000)["id"] for n in range(3)]
    found = host.call("memory_recall", space=space, query="heron")
    assert [each["id"] for each in found["items"]] == ids[::-1] and found.keys() >= {"untrusted", "more"}
    assert host.call("memory_forget", space=space, id=ids[0])["forgotten"]
    stack.json("memory", "delete", space)
