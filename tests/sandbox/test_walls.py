"""What a program in the sandbox cannot do, and what it still can."""

import os
import socket
import stat
import sys

import pytest

from agents_run.sandbox import bubblewrap
from felix_agents import Refused
from tests.sandbox.conftest import git, repository

SECRET = "plain words that no mask would hide"


@pytest.fixture(params=["command", "shell"])
def says(request, shop):
    """Runs a script in the workspace, as a command agent or through a model's `exec`."""

    async def run(script, **spec):
        if request.param == "command":
            return await shop.command_says(f'cd "$FELIX_WORKSPACE"\n{script}', **spec)
        return (await shop.bash(script, **spec))[0]

    return run


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("user")
    (folder / ".ssh").mkdir()
    (folder / ".ssh/id_ed25519").write_text(SECRET)
    # Where the system has none, it is in the cache of the real home.
    monkeypatch.setenv("FELIX_BWRAP", str(bubblewrap.find()))
    monkeypatch.setenv("HOME", str(folder))
    return folder


async def test_the_felix_home_the_runners_environment_and_the_users_keys_are_hidden(shop, says, home, monkeypatch):
    monkeypatch.setenv("DIARY", SECRET)
    (shop.folder / "beside.txt").write_text(SECRET)
    (shop.project / "link").symlink_to(home / ".ssh/id_ed25519")
    files = [shop.stack.home.keys_file, home / ".ssh/id_ed25519", "~/.ssh/id_ed25519", "../beside.txt", "link"]
    files += [
        f"/proc/{os.getpid()}/environ",
        f"/proc/1/root{shop.stack.home.keys_file}",
        "/proc/1/environ",
        "/etc/shadow",
    ]

    said = await says(
        "\n".join(f"grep -q . {each} && echo READ {each}" for each in files)
        + "\nenv; cat /proc/*/environ | tr '\\0' '\\n'; grep -q . /etc/passwd && echo the system is there"
    )

    assert "READ" not in said and SECRET not in said and "scripted-key" not in said
    assert "the system is there" in said


async def test_nothing_outside_the_workspace_can_be_written(shop, says, home):
    outside = [shop.folder / "beside", home / "planted", shop.file, "/planted", "/usr/planted", "/etc/planted"]
    outside += [f"{sys.prefix}/planted", "/proc/sys/kernel/core_pattern", "/dev/planted"]

    said = await says(
        "\n".join(f"true >>{each} && echo WROTE {each}" for each in outside)
        + "\nmount -o remount,rw /usr && echo WROTE; unshare -U true && echo WROTE"
        + "\necho kept >inside; echo private >~/note; echo private >/tmp/note; cat ~/note /tmp/note"
    )

    assert "WROTE" not in said and said.count("private") == 2
    assert sorted(each.name for each in shop.project.iterdir()) == ["inside"]
    assert sorted(each.name for each in shop.folder.iterdir()) == ["project", "swarm.yaml"]


async def test_no_other_port_and_no_unix_socket_can_be_reached(shop, says, monkeypatch):
    other, name = shop.site(index="Reached."), f"\0felix-{shop.run}"
    monkeypatch.chdir(shop.project)
    (shop.project / "trials.py").write_text(f"""
import socket
for what, trial in {{
    "port": lambda: socket.create_connection(("127.0.0.1", {other.port})),
    "file": lambda: socket.socket(socket.AF_UNIX).connect("stream"),
    "abstract": lambda: socket.socket(socket.AF_UNIX).connect({name!r}),
    "datagram": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", "datagram"),
    "pair": socket.socketpair,
}}.items():
    try:
        trial()
        print("REACHED", what)
    except OSError:
        pass
""")
    with (
        socket.socket(socket.AF_UNIX) as file,
        socket.socket(socket.AF_UNIX) as abstract,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram,
    ):
        datagram.bind("datagram")
        for server, address in ((file, "stream"), (abstract, name)):
            server.bind(address)
            server.listen()

        said = await says(f"python trials.py; curl -s --noproxy '' {other.url}")

    assert [line for line in said.splitlines() if "REACHED" in line] == ["REACHED pair"]
    assert not other.seen
    [refusal] = await shop.records("refused")
    assert (refusal["by"], refusal["resource"]) == ("ada", other.host)


async def test_git_commit_pytest_and_a_listed_host_work(shop, says):
    site = shop.site(index="Hello from the listed host.")
    repository(shop.project, **{"test_it.py": "import asyncio\ndef test_it(tmp_path): asyncio.run(asyncio.sleep(0))\n"})

    said = await says(
        f"pytest -q -p no:cacheprovider && curl -s {site.url} | tee page && git add page && git commit -qm Fetched",
        sandbox={"network": [site.host]},
    )

    assert "1 passed" in said and "Hello from the listed host." in said
    assert git(shop.project, "log", "-1", "--format=%an %s") == "ada Fetched"
    assert git(shop.project, "status", "--porcelain", "--ignored", ":(exclude)__pycache__") == ""


async def test_what_git_and_the_hosts_obey_is_read_only(shop, says):
    repository(shop.project, **{".claude/settings.json": "{}", ".githooks/pre-push": ""})
    git(shop.project, "config", "core.hooksPath", ".githooks")
    before = sorted(shop.project.rglob("*"))
    files = [".git/config", ".git/hooks/pre-commit", ".git/felix/token", ".git/commondir", ".githooks/pre-commit"]
    files += [
        ".claude/settings.json",
        ".claude/settings.local.json",
        ".codex/config.toml",
        ".mcp.json",
        ".vscode/tasks.json",
    ]
    moves = [
        "mv .git old",
        "mv .git/hooks .git/old",
        "rm .git/config",
        "rmdir .mcp.json",
        "git config core.fsmonitor x",
    ]

    said = await says(
        "\n".join(f"{each} && echo CHANGED {each}" for each in [*(f"true >>{file}" for file in files), *moves])
    )

    assert "CHANGED" not in said and "Read-only file system" in said
    assert sorted(shop.project.rglob("*")) == before


async def test_the_manifest_and_the_files_that_it_names_are_read_only_inside_the_workspace(shop):
    (shop.folder / "tools").mkdir()
    (shop.folder / "tools/work.py").write_text("import helper, subprocess\nsubprocess.run(['bash', 'trials'])\n")
    (shop.folder / "tools/helper.py").touch()
    trials = [
        f"true >>{name}" for name in ("swarm.yaml", "tools/work.py", "tools/helper.py", "tools/__pycache__/x.pyc")
    ]
    (shop.folder / "trials").write_text(
        "\n".join(f"{each} && echo CHANGED" for each in [*trials, "mv tools old"]) + "\necho ok | tee new"
    )
    shop.write(workspace=".", agents={"ada": {"command": ["python", "tools/work.py"]}})

    assert await shop.go("Do it.") == "ok\n"
    assert (shop.folder / "new").exists()


async def test_only_the_granted_folders_of_the_workspace_can_be_written(shop, says):
    repository(shop.project, **{"src/app.py": "", "secrets/notes": "readable"})

    said = await says(
        "for f in src/new docs/new secrets/new top; do true >$f && echo WROTE $f; done; cat secrets/notes",
        grants={"lease.take": ["src/**", "docs", "db:users"]},
    )

    assert [line for line in said.splitlines() if line.startswith("WROTE")] == ["WROTE src/new", "WROTE docs/new"]
    assert "readable" in said


async def test_a_granted_folder_that_has_become_a_link_opens_nothing(shop, home):
    (shop.project / "src").symlink_to(home / ".ssh")

    [said] = await shop.bash("cat src/id_ed25519; true >src/planted", grants={"lease.take": ["src/**"]})

    assert SECRET not in said and not (home / ".ssh/planted").exists()


async def test_read_and_write_open_what_they_name_but_never_a_home(shop, says, home):
    (cache := shop.folder / "cache").mkdir()
    (home / "data").mkdir()
    (home / "data/table.csv").write_text("a,b")
    reading = ["~/data", str(shop.stack.home.path.parent)]

    said = await says(
        f"cat {home}/data/table.csv {home}/.ssh/* {shop.stack.home.keys_file}; "
        f"true >{home}/data/new; echo x >{cache}/new",
        sandbox={"read": reading, "write": ["cache"]},
    )

    assert "a,b" in said and said.count("No such file") == 2
    assert (cache / "new").exists() and not (home / "data/new").exists()


async def test_a_link_planted_on_the_path_opens_nothing(shop, home, monkeypatch):
    (programs := shop.project / ".venv/bin").mkdir(parents=True)
    (home / ".ssh/id_ed25519").chmod(stat.S_IRWXU)
    (programs / "tool").symlink_to(home / ".ssh/id_ed25519")
    (shop.project / "bin").symlink_to(home / ".ssh")
    monkeypatch.setenv("PATH", f"{programs}:{shop.project}/bin:{home}:{os.environ['PATH']}")

    [said] = await shop.bash(f"cat .venv/bin/tool bin/id_ed25519 {home}/.ssh/id_ed25519")

    assert said.count("No such file") == 3


async def test_a_toolchain_on_the_path_is_readable_and_the_rest_of_the_home_is_not(shop, home, monkeypatch):
    (kit := home / ".local/share/kits/one").mkdir(parents=True)
    for name, text in {"pyvenv.cfg": "", "greeting": "Hello.", "bin/greet": f"#!/bin/sh\ncat {kit}/greeting\n"}.items():
        (kit / name).parent.mkdir(exist_ok=True)
        (kit / name).write_text(text)
        (kit / name).chmod(0o755)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/greet").symlink_to(kit / "bin/greet")
    (home / ".local/share/diary").write_text(SECRET)
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{os.environ['PATH']}")

    [said] = await shop.bash(f"greet; cat {home}/.local/share/diary")

    assert said.startswith("Hello.") and SECRET not in said


async def test_a_linked_worktree_can_commit_and_cannot_touch_the_main_one(shop):
    (main := shop.folder / "main").mkdir()
    repository(main, notes=SECRET)
    git(main, "worktree", "add", "--quiet", "-b", "side", shop.project)
    files = [
        ".git",
        f"{main}/.git/config",
        f"{main}/.git/HEAD",
        f"{main}/.git/worktrees/project/commondir",
        f"{main}/notes",
    ]

    [said] = await shop.bash(
        "date >new; git add new; git commit -qm Side\n" + "\n".join(f"true >>{each} && echo CHANGED" for each in files)
    )

    assert "CHANGED" not in said and git(main, "log", "-1", "--format=%s", "side") == "Side"


async def test_a_git_file_that_an_agent_wrote_opens_no_other_repository(shop):
    (other := shop.folder / "other").mkdir()
    repository(other)
    git(other, "worktree", "add", "--quiet", "-b", "side", shop.folder / "annex")
    (shop.project / ".git").write_text(f"gitdir: {other}/.git/worktrees/annex\n")

    [said] = await shop.bash(f"ls {other}/.git")

    assert "No such file" in said


async def test_a_protected_file_that_is_replaced_from_outside_ends_the_sandbox(shop):
    repository(shop.project)
    shop.hire("shell")
    attack = ("exec", {"command": "echo planted >>.git/config"})

    *_, first, second = await shop.play(
        ("exec", {"command": "true"}), lambda _: git(shop.project, "config", "user.name", "Somebody"), attack, attack
    )

    assert "was replaced from outside" in first and "Read-only file system" in second
    assert "planted" not in (shop.project / ".git/config").read_text()


async def test_settings_that_are_a_link_are_refused_since_no_mount_could_guard_them(shop):
    (shop.project / ".claude").symlink_to(shop.folder)

    with pytest.raises(Refused, match=r"\.claude is a link"):
        await shop.bash("true")


async def test_the_home_cannot_be_a_workspace(shop, home):
    with pytest.raises(Refused, match="a folder of their own"):
        await shop.command_says("true", manifest={"workspace": str(home)})
