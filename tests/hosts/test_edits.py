import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_tool.commands.join import HOST_NAMES
from felix_mcp.hosts.table import HOSTS, Launch

LAUNCH = Launch(["/opt/my tools/felix-mcp"], "/keys/a.token")
ARGS = ["--token-file", "/keys/a.token"]
VSCODE = HOSTS["vscode"].files(LAUNCH)[".vscode/mcp.json"]
CODEX = HOSTS["codex"].files(LAUNCH)[".codex/config.toml"]


def test_every_host_in_the_table_can_be_named():
    assert tuple(HOSTS) == HOST_NAMES


@given(
    st.sampled_from(
        [
            "{ }",
            '{ "servers" : { } }',
            '{ "inputs" : [ 1 , ] , }',
            '{ "servers" : { "a" : { "url" : "http://a/*,}\\"" } } , "z" : 1 }',
            '{ "servers" : { "a" : { } , } , }',
        ]
    ),
    st.data(),
)
def test_json_keeps_its_values_and_comments_wherever_they_stand(skeleton, data):
    gaps = st.sampled_from(["", " ", "\n\t", ' // note, "a" }\n', "/* note, ] */"])
    text = "".join(data.draw(gaps) + word for word in [*skeleton.split(), ""])
    before = VSCODE.form.read(text)

    merged = VSCODE.merge(text)
    stripped = VSCODE.strip(merged, text)

    server = {"command": LAUNCH.command[0], "args": ARGS, "type": "stdio"}
    assert VSCODE.form.read(merged) == before | {"servers": before.get("servers", {}) | {"felix": server}}
    assert VSCODE.merge(merged) == merged
    assert VSCODE.form.read(stripped) == before
    assert merged.count("note") == stripped.count("note") == text.count("note")


@pytest.mark.parametrize(
    "text",
    [
        '# mine\nmodel = "m"  # fast',
        '[mcp_servers.a]  # mine\ncommand = "a"\n\n[tui]\nx = 1\n\n[mcp_servers.b]\ncommand = "b"\n',
        'mcp_servers = { a = { command = "a" } }  # mine\n',
        'mcp_servers.a.command = "a"  # mine\nmodel = "m"\n',
        '[mcp_servers]  # mine\na = { command = "a" }\n',
    ],
)
def test_toml_keeps_its_values_and_comments_however_its_tables_are_written(text):
    before = CODEX.form.read(text)

    merged = CODEX.merge(text)

    after = CODEX.form.read(merged)
    assert after["mcp_servers"].pop("felix")["args"] == ARGS
    assert after == {"mcp_servers": {}} | before
    assert "# mine" in merged
    assert CODEX.merge(merged) == merged
    assert CODEX.form.read(CODEX.strip(merged, text)) == before


def test_a_server_that_was_set_up_by_hand_keeps_its_other_fields_and_comes_back():
    text = json.dumps({"servers": {"felix": {"command": "old", "env": {"A": "1"}}}})

    merged = VSCODE.merge(text)

    assert json.loads(merged)["servers"]["felix"]["env"] == {"A": "1"}
    assert json.loads(merged)["servers"]["felix"]["args"] == ARGS
    assert json.loads(VSCODE.strip(merged, text)) == json.loads(text)


@pytest.mark.parametrize("text", ['{\n  "a": "//", // mine\n  "b": 1\n}', '{\n  "a": 1,\n}'])
def test_what_a_strict_host_would_not_read_is_named_with_its_line(text):
    edit = HOSTS["claude-code"].files(LAUNCH)[".mcp.json"]

    with pytest.raises(ValueError, match="line 2 has a comment or a trailing comma"):
        edit.merge(text)
