import pytest

from felix_broker.client.agent import connect
from felix_broker.client.file_checks import leased_files
from felix_broker.client.paths import repository_keys
from felix_broker.core.errors import Refused


@pytest.mark.parametrize("padded", [" a.md ", "\t../docs/a.md\n", "\u00a0{root}/docs/a.md\u00a0"])
async def test_a_padded_path_from_a_subfolder_is_that_file(
    tool, run, operator, worker_token, tmp_path, monkeypatch, padded
):
    for folder in (".git", "docs"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "docs")
    padded = padded.format(root=tmp_path)

    async with connect(worker_token) as worker:
        assert (await worker.lease_take(padded)).keys == ["docs/a.md"]
        assert (await tool("lease", "check", run, padded)).exit_code == 1
        assert [each["holder"] for each in await leased_files(operator, [" docs/a.md "], [])] == ["w1"]
        await tool.text("task", "post", run, "Edit", "--id", "edit", "--lease", padded)
        assert (await tool.json("task", "show", run, "edit"))["leases"] == ["docs/a.md"]
        assert await worker.lease_release(padded) == ["docs/a.md"]


def test_padding_does_not_hide_an_absolute_path_from_the_gateway():
    with pytest.raises(Refused, match="relative to the repository"):
        repository_keys([" /srv/repo/docs/a.md"])
