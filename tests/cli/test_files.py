"""Files and paths as people give them."""

import pytest

from felix_broker.client.agent import connect
from felix_broker.client.slots import home_folder
from felix_broker.core.errors import Refused
from felix_broker.local.install import find_server

TEXT = "one\r\ntwo\rthree\n\r\n"
NOWHERE = "~no-such-user/file"
COMPLAINT = "'~no-such-user/file' starts with '~no-such-user', which is no user's home folder here."


@pytest.mark.parametrize("from_stdin", [False, True])
async def test_a_text_from_a_file_keeps_its_bytes_apart_from_a_bom(
    tool, run, operator, worker_token, tmp_path, from_stdin
):
    data = TEXT.encode("utf-8-sig")
    (tmp_path / "text").write_bytes(data)
    file = "-" if from_stdin else tmp_path / "text"

    await tool.text("task", "post", run, "Title", "--id", "a", "--body-file", file, input=data)
    await tool.text("board", "put", run, "key", "--file", file, input=data)
    await tool.text("message", "send", run, "w1", "--file", file, input=data)

    assert (await operator.task_list(tasks=["a"]))[0].body == TEXT
    assert (await operator.board_get("key")).value == TEXT
    async with connect(worker_token, join=False) as worker:
        assert (await worker.message_read())[0].body == TEXT


async def test_a_task_list_reads_the_same_with_crlf(tool, run):
    await tool.text(
        "task", "post", run, "--file", "-", input=b"- id: a\r\n  title: A\r\n  body: |\r\n    x\r\n    y\r\n"
    )

    assert (await tool.json("task", "show", run, "a"))["body"] == "x\ny\n"


async def test_a_file_in_the_home_of_nobody_is_refused(tool, run):
    for command in (("task", "post", run), ("board", "put", run, "key"), ("message", "send", run, "operator")):
        assert COMPLAINT in (await tool.error(*command, "--file", NOWHERE))["message"]


@pytest.mark.parametrize("variable", ["FELIX_HOME", "FELIX_TOKEN_FILE"])
def test_a_variable_that_names_the_home_of_nobody_is_refused(stack, tmp_path, variable):
    done = stack.cli("run", "list", env={variable: NOWHERE}, cwd=tmp_path)

    assert done.returncode == 1 and COMPLAINT in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("variable", "use"), [("FELIX_HOME", home_folder), ("FELIX_NATS_SERVER", find_server)])
def test_slots_and_servers_are_not_sought_in_the_home_of_nobody(monkeypatch, variable, use):
    monkeypatch.setenv(variable, NOWHERE)

    with pytest.raises(Refused, match=COMPLAINT):
        use()


@pytest.mark.parametrize("link", ["[*a{}]", "{{k: *a{}}}", "{{<<: {{k: *a{}}}}}"])
async def test_a_chain_of_anchors_in_a_task_file_is_refused_at_its_line(tool, run, link):
    chain = "".join(f"x-{number + 1}: &a{number + 1} {link.format(number)}\n" for number in range(1_200))

    error = await tool.error(
        "task", "post", run, "--file", "-", input=f"x-0: &a0 x\n{chain}tasks: [{{title: A, meta: {{k: *a1200}}}}]"
    )

    assert "nested at most 32 deep" in error["message"] and error["details"]["line"] in (32, 33)
