"""The set `attach`, and how a person gets the file."""

import random

import pytest

from agents_run.tools.attachments import ATTACHMENT_BYTES

DATA = random.Random(1).randbytes(1_500_000)


@pytest.mark.parametrize("tools", [["attach"], ["attach", "shell"]])
async def test_a_binary_file_comes_back_whole_and_nothing_outside_can_be_attached(shop, tools):
    (shop.project / "chart.png").write_bytes(DATA)
    (shop.folder / "diary").write_text("Private.")
    (shop.project / "link").symlink_to(shop.folder / "diary")
    with (shop.project / "large").open("wb") as large:
        large.truncate(ATTACHMENT_BYTES + 1)
    shop.hire(*tools)

    saved, *refused = await shop.play(
        *(("attach", {"path": each}) for each in ["chart.png", "../diary", "link", "large", "absent", "."])
    )

    assert saved == "Attached chart.png, of 1,500,000 bytes."
    assert [each for each in refused if not each.startswith(("invalid_arguments", "permission_denied"))] == []
    [listed] = shop.stack.json("attachment", "list", shop.run)
    assert (listed["name"], listed["media_type"], listed["agent"]) == ("chart.png", "image/png", "ada")
    assert shop.stack.cli("attachment", "get", shop.run, listed["id"], cwd=shop.folder).returncode == 0
    assert (shop.folder / "chart.png").read_bytes() == DATA


async def test_an_agent_cannot_choose_which_of_a_persons_files_is_written(shop):
    (shop.project / "note").write_text("Planted.")
    (downloads := shop.folder / "downloads").mkdir()
    (downloads / "mine").write_text("Mine.")
    shop.hire("attach")
    await shop.play(*(("attach", {"path": "note", "name": name}) for name in ("../../.bashrc", "mine", "a\x1b[2Jb")))

    codes = [
        shop.stack.cli("attachment", "get", shop.run, each["id"], cwd=downloads).returncode
        for each in shop.stack.json("attachment", "list", shop.run)
    ]

    assert codes == [0, 1, 0]
    assert {each.name: each.read_text() for each in downloads.iterdir()} == {
        "bashrc": "Planted.",
        "mine": "Mine.",
        "a_[2Jb": "Planted.",
    }


async def test_a_secret_does_not_reach_the_log_inside_a_file(shop):
    (shop.project / "text").write_text("key = scripted-key-0123456789")
    (shop.project / "binary").write_bytes(b"\xff scripted-key-0123456789")
    shop.hire("attach")

    text, binary = await shop.play(("attach", {"path": "text"}), ("attach", {"path": "binary"}))

    assert "masked" in text and binary.startswith("permission_denied")
    saved = shop.stack.cli("attachment", "get", shop.run, "text", "--out", "-").stdout
    assert saved.startswith("key = ") and "0123456789" not in saved


async def test_a_file_in_the_shells_home_can_be_attached(shop):
    shop.hire("shell", "attach")

    _, file, folder = await shop.play(
        ("exec", {"command": "echo hi >~/note"}), ("attach", {"path": "~/note"}), ("attach", {"path": "~/"})
    )

    assert file == "Attached note, of 3 bytes." and "it is a folder" in folder
