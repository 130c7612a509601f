"""`agents-run backlog`. Imports wait inside the command, so that `--help` stays quick."""

import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agents_run.commands.reporting import json_option, reported
from agents_run.commands.swarm import play
from felix_broker.core import limits
from felix_broker.core.errors import Refused

if TYPE_CHECKING:
    from agents_run.commands.backlog_flags import Flags
    from agents_run.commands.progress import Teller
    from agents_run.runner.running import SwarmResult

_HOSTS = click.Choice(["claude-code", "codex"], case_sensitive=False)
_GATES = click.Choice(["plan", "merge"], case_sensitive=False)
_UNSAVED = "agents-run-backlog.yaml"


class _TakesACommand(click.Command):
    """FILE may be left out, so only `--` tells it from the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        again = shlex.join(["agents-run", "backlog", *args])
        if rest := super().parse_args(ctx, args[:split]):
            raise click.UsageError(f"{rest[0]!r} is one argument too many. A coder's command goes after `--`.", ctx)
        ctx.params |= {"command": tuple(args[split + 1 :]), "again": again}
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- CMD...]"]


@click.command(cls=_TakesACommand, context_settings={"allow_extra_args": True})
@click.argument("file", required=False)
@click.option("--host", type=_HOSTS, help="The coder is this program.")
@click.option("--model", metavar="M", help="The coder is this model, as PROVIDER:NAME. With --host, the host's model.")
@click.option("--check", multiple=True, metavar="LINE", help="A shell line that must pass before a change lands.")
@click.option("--setup", multiple=True, metavar="LINE", help="A shell line that prepares each clone.")
@click.option("--protect", multiple=True, metavar="GLOB", help="Files that no change may touch, such as 'tests/**'.")
@click.option("--jobs", type=click.IntRange(1, limits.AGENTS // 2), default=1, metavar="N", help="Coders. Default: 1.")
@click.option("--budget", metavar="USD", help="The most that the run may spend, over all its resumes.")
@click.option("--rounds", type=click.IntRange(1, 100), metavar="N", help="Tries at each change. Default: 3.")
@click.option("--branch", metavar="B", help="Where changes land. Default: felix/RUN.")
@click.option("--push", metavar="REMOTE", help="Push the branch there as changes land, never by force.")
@click.option("--reviewer", metavar="M", help="A model, claude-code or codex, that must approve each diff.")
@click.option("--approve", multiple=True, type=_GATES, help="Wait for you before each merge, or after the plan.")
@click.option("--goal", metavar="TEXT", help="In place of FILE: the coder plans the changes from this.")
@click.option("--memory", metavar="SPACE", help="Remember there why changes fail, and tell later coders.")
@click.option("--network", multiple=True, metavar="HOST", help="A host that coders and checks may reach.")
@click.option("--copy", multiple=True, metavar="PATH", help="Untracked files that each clone needs, such as .env.")
@click.option("--read", multiple=True, metavar="PATH", help="A file or folder outside the repository to read.")
@click.option("--env", multiple=True, metavar="NAME", help="A variable that coders and checks inherit.")
@click.option("--timeout", type=click.IntRange(1), metavar="SECONDS", help="For a round or a check. Default: 1800.")
@click.option("--price", multiple=True, metavar="M=IN,OUT", help="Dollars for a million tokens, for an unknown model.")
@click.option("--no-mount", is_flag=True, help="Leave your .venv and node_modules out, so that --setup makes its own.")
@click.option("--no-sandbox", is_flag=True, help="Run coders and checks unconfined, as you.")
@click.option("--run", metavar="RUN", help="The run to create or resume. Default: the last one for this FILE.")
@click.option("--retry", is_flag=True, help="Give the changes that have failed all their rounds again.")
@click.option("--print-manifest", is_flag=True, help="Print these flags as a manifest, and run nothing.")
@json_option
def backlog(run: str | None, retry: bool, print_manifest: bool, as_json: bool, again: str, **given: Any) -> None:
    """Land the changes listed in FILE on a new branch of the current repository.

    Each is made in its own clone and sandbox by the coder: --host, --model, or CMD. CMD runs in the clone, with the
    change on stdin and FELIX_CHANGE and FELIX_ROUND set. The branch only moves to a tree that has passed every --check.
    The same command resumes. It exits 1 unless all have landed.
    """
    from agents_run.backlog.repository import Repository
    from agents_run.commands.backlog_flags import Flags

    _check_usage(flags := Flags(**given))
    if print_manifest:
        with reported(as_json):
            text = flags.manifest(Repository(Path.cwd()).root)
        click.echo(json.dumps({"manifest": text}) if as_json else f"# Save this in the repository's root.\n{text}"[:-1])
    else:
        play(lambda teller: _work(teller, flags, run, retry, again), as_json)


def _check_usage(flags: "Flags") -> None:
    if bool(flags.file) == bool(flags.goal):
        raise click.UsageError("Give either FILE, a list of changes such as TASKS.md, or --goal.")
    if flags.file == "-":
        raise click.UsageError("FILE is read again at each resume, so it cannot be stdin. Save the list.")
    if bool(flags.command) == bool(flags.host or flags.model):
        raise click.UsageError("Give one coder: --host claude-code, --model PROVIDER:NAME, or `-- CMD...`.")
    if "plan" in flags.approve and flags.file:
        raise click.UsageError("--approve plan goes with --goal. FILE is a plan already.")
    if flags.no_sandbox and (flags.network or flags.read):
        raise click.UsageError("--network and --read open the sandbox, so they do not go with --no-sandbox.")


async def _work(teller: "Teller", flags: "Flags", run: str | None, retry: bool, again: str) -> "SwarmResult":
    from agents_run.backlog.naming import LastRun
    from agents_run.backlog.repository import Repository
    from agents_run.commands.backlog_flags import in_terms_of_flags
    from agents_run.commands.progress import tell
    from agents_run.manifest.reading import Unsaved
    from agents_run.runner.backlogs import requeue_failed
    from agents_run.runner.running import new_run_name

    repository = Repository(Path.cwd())
    repository.require_ready()
    manifest = Unsaved(str(repository.root / _UNSAVED), flags.manifest(repository.root))
    if model := flags.priced_model:
        tell(f"Claude Code will use {model}, the newest Opus whose price is known. --model chooses another.")
    for name in (name for name in flags.env if name not in os.environ):
        tell(f"Warning: --env names {name}, which is not set.")
    last = LastRun(repository, [flags.file and str(Path(flags.file).resolve()), flags.goal, flags.branch])
    run = run or last.get() or new_run_name(Path(flags.file or "backlog").stem.lower())
    if retry:
        await requeue_failed(run)
    try:
        return await teller.follow(manifest, None, run, again, last.set)
    except Refused as refusal:
        raise in_terms_of_flags(refusal, manifest.path) from None
