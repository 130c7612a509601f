"""`agents-tool memory`, the REST API, and backups."""

import json

import pytest

from tests.memory.support import granted, texts
from tests.services.desk import Desk, refusal, unique

LINES = [
    {"text": "Which port?", "id": 1, "time": "2026-05-08T13:56:00+02:00", "thread": "a"},
    {"text": "8443\u2028é", "id": "two/../2", "time": 1_778_241_420, "thread": "a"},
    {"text": "Mine", "caller": "admin", "time": 1_778_241_480_000},
]


@pytest.mark.slow
def test_an_export_imports_as_it_was_and_an_import_replaces_nothing(own_desk, tmp_path):
    desk, file = own_desk, tmp_path / "items.jsonl"
    typed = [json.dumps({key.title(): value for key, value in each.items()} | {"mood": 1}) for each in LINES]
    file.write_bytes(("\ufeff" + "\r\n\r\n".join(typed)).encode())

    done = desk.cli("memory", "import", "Notes", file)
    exported = desk.cli("memory", "export", "notes").stdout
    file.write_text(exported)

    assert (done.stdout, "left out: mood" in done.stderr) == ("Added 3 items to notes.\n", True)
    assert [json.loads(line)["time"][11:16] for line in exported.split("\n")[:-1]] == ["11:56", "11:57", "11:58"]
    assert [desk.json("memory", "import", name, file)["added"] for name in ("notes", "copy")] == [0, 3]
    assert desk.cli("memory", "export", "copy").stdout == exported
    assert [each["id"] for each in desk.json("memory", "search", "copy", "port")] == ["1", "two/../2"]
    assert "Pass --caller: admin" in desk.cli("memory", "search", "copy", "mine").stdout
    file.write_text('{"id": "1", "text": "Another"}\n{"text": "New"}')
    clash = desk.cli("memory", "import", "notes", file)
    assert (clash.returncode, "left out: 1." in clash.stderr) == (1, True)
    assert texts(desk.json("memory", "list", "notes")) == ["New", "8443\u2028é", "Which port?"]


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ('{"txt": "a"}', "has no `text`. It has txt"),
        ('{"text": "a", "time": "last week"}', "is not a time"),
        ('{"text": "a", "time": 20260508}', "is not a time"),
        ('{"text": "b", "id": "x"}', "line 1 has the id 'x' too"),
        ('{"text": ["a"]}', "text:"),
        ('{"text": "\\ud800"}', "text:"),
        ('"just text"', "must be an object"),
        ('{"text": "a"', "not valid JSON"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_imported(own_desk, tmp_path, line, told):
    (file := tmp_path / "items.jsonl").write_text(f'{{"text": "fine", "id": "x"}}\n{line}')

    done = own_desk.cli("memory", "import", "notes", file)

    assert (done.returncode, "line 2: " in done.stderr, told in done.stderr) == (1, True, True), done.stderr
    assert own_desk.json("memory", "list") == []


def test_a_text_or_a_query_may_start_with_a_dash(own_desk):
    own_desk.json("memory", "add", "notes", "- the 東京 list")

    for query in ("-the", '-"list" NEAR(*', "東京"):
        assert texts(own_desk.json("memory", "search", "notes", query)) == ["- the 東京 list"]
    assert own_desk.json("memory", "search", "notes", "") == own_desk.json("memory", "search", "notes", "-") == []
    assert own_desk.cli("memory", "add", "notes", "--fiel").returncode == 2


@pytest.mark.slow
async def test_a_shell_with_an_agents_token_acts_under_its_grants_and_prints_text_as_text(stack, run, space):
    own = {"FELIX_TOKEN": await run.token("ada"), "FELIX_AGENT": "ada"}
    stack.json("memory", "add", space, "red \x1b[31m alert")
    assert "not attached" in stack.cli("memory", "search", space, "red", env=own).stderr
    assert "cannot act" in stack.cli("memory", "attach", space, run.name, env=own).stderr

    stack.json("memory", "attach", space, run.name, "--agent", "ada")
    stack.json("memory", "attach", space, run.name, "--agent", "ada", "--read-only")

    found = stack.cli("memory", "search", space, "red", env=own).stdout
    assert "alert" in found and "\x1b" not in found
    for command in (
        ["add", space, "x"],
        ["list", space],
        ["export", space],
        ["search", space, "x", "--caller", "admin"],
    ):
        assert stack.cli("memory", *command, env=own).returncode == 1
    assert [each["by"] for each in await run.records("memory_recalled")] == ["ada"]


@pytest.mark.slow
async def test_over_http_each_credential_reaches_only_its_own(stack, run, space, tmp_path):
    await run.admin.memory_attach(run.name, space)
    ada, eve = await granted(run, "ada", space, join=False), await run.token("eve")
    with Desk(run.admin.token, stack.running.http_url, tmp_path, stack.env) as desk:
        path, made = f"/api/v1/memory/{space}", await desk.call("key_create", unique("key"))

        async def found(query, token=None):
            return texts((await desk.request("GET", f"{path}?{query}", token=token)).json()["items"])

        added = (await desk.request("POST", path, {"text": "grey heron"}, ada.token)).json()
        await desk.request("POST", path, {"text": "a heron and some other birds"})
        await desk.call("memory_import", space, [{"text": "own heron", "caller": made["name"]}])

        assert await found("q=heron&limit=1") == await found("q=grey", ada.token) == ["grey heron"]
        assert (await found("q=heron", made["key"]), await found("q="), len(await found(""))) == (["own heron"], [], 2)
        assert refusal(await desk.request("GET", f"{path}?q=heron", token=eve)) == (403, "denied")
        assert refusal(await desk.request("GET", f"{path}?q=heron&caller=admin", token=made["key"]))[1] == "invalid"
        assert await found(f"q=heron&caller={made['name']}") == ["own heron"]
        assert refusal(await desk.request("GET", f"{path}?query=heron", token=ada.token))[1] == "invalid"
        assert refusal(await desk.request("GET", f"{path}x?q=heron")) == (404, "not_found")
        assert (await desk.request("DELETE", f"{path}?id={added['id']}", token=made["key"])).is_client_error
        assert (await desk.request("DELETE", f"{path}?id={added['id']}")).json()["runs"] == [run.name]
        await desk.call("key_revoke", made["name"])
        assert refusal(await desk.request("GET", f"{path}?q=heron", token=made["key"])) == (401, "denied")


@pytest.mark.slow
async def test_a_backup_has_the_spaces_and_which_runs_had_them_but_nothing_forgotten(own_desk, tmp_path):
    desk, tenant = own_desk, unique("restored")
    await desk.call("run_create", "night")
    await desk.call("memory_attach", "night", "notes")
    await desk.call("memory_attach", "night", "empty")
    await desk.call("memory_import", "notes", [{"text": "kept", "untrusted": True}, {"text": "own", "caller": "admin"}])
    await desk.call("memory_forget", "notes", (await desk.call("memory_add", "notes", "zanzibar"))["id"])

    assert desk.json("backup", tmp_path / "backup")["spaces"] == ["empty", "notes"]
    desk.env.pop("FELIX_TOKEN")
    for _ in range(2):
        assert desk.json("restore", tmp_path / "backup", "--tenant", tenant)["spaces"] == ["empty", "notes"]

    before, after = (desk.cli("memory", "export", "notes", "--tenant", each).stdout for each in (desk.tenant, tenant))
    assert before == after == (tmp_path / "backup/memory/notes.jsonl").read_text()
    assert "zanzibar" not in after and len(after.splitlines()) == 2
    assert len(desk.json("run", "show", "night", "--tenant", tenant)["spaces"]) == 2
