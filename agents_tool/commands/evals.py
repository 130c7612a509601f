"""`eval list`, `show` and `delete`, and `dataset list`, `show`, `put` and `delete`."""

from typing import TYPE_CHECKING

import click

from agents_tool import display
from agents_tool.access import open_admin
from agents_tool.commands.service import PATIENCE_S
from agents_tool.options import on_broker
from agents_tool.output import print_json, print_table, say, say_block
from felix_broker.core.money import dollars
from felix_broker.core.wording import counted

if TYPE_CHECKING:
    from felix_broker.core.evidence import EvalSummary


@click.group("eval")
def evals() -> None:
    """Look at the results that `agents-run eval`, `compare` and continuous evals have kept."""


@evals.command("list")
@on_broker
async def list_evals(tenant: str | None, as_json: bool) -> None:
    """List them, the newest first."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        found = await admin.eval_list()
    if as_json:
        print_json(found)
    elif found:
        print_table(["EVAL", "OF", "DATASET", "WHEN", "PASSED", "SPENT", "VERDICT"], list(map(_row, found)))
    else:
        say("No evals yet. Run one with `agents-run eval TARGET CASES`.")


@evals.command("show")
@click.argument("eval_id", metavar="EVAL")
@on_broker
async def show_eval(eval_id: str, tenant: str | None, as_json: bool) -> None:
    """Show how each case did. With --json it is fit to be a --baseline."""
    from agents_run.evals import reports

    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        found = await admin.eval_get(eval_id)
    if as_json:
        print_json(found)
    else:
        say_block("\n".join(reports.as_lines(reports.of_eval(found))), indent="")


@evals.command("delete")
@click.argument("eval_id", metavar="EVAL")
@on_broker
async def delete_eval(eval_id: str, tenant: str | None, as_json: bool) -> None:
    """Drop a result. Its runs stay until they are pruned."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _tell(await admin.eval_delete(eval_id), f"Deleted {eval_id}.", as_json)


@click.group("dataset")
def datasets() -> None:
    """Keep lists of cases for the tenant. `agents-run eval` takes a dataset's name in place of a file."""


@datasets.command("list")
@on_broker
async def list_datasets(tenant: str | None, as_json: bool) -> None:
    """List them."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        found = await admin.dataset_list()
    if as_json:
        print_json(found)
    elif found:
        rows = [
            [each["name"], f"{each['cases']:,}", display.moment(each["time_ms"]), "an eval's file" * each["is_copy"]]
            for each in found
        ]
        print_table(["DATASET", "CASES", "CHANGED", "COPY OF"], rows)
    else:
        say("No datasets yet. Keep one with `agents-tool dataset put NAME FILE`.")


@datasets.command("show")
@click.argument("name")
@on_broker
async def show_dataset(name: str, tenant: str | None, as_json: bool) -> None:
    """Print its cases, as a file of cases."""
    from agents_run.evals.case_files import as_yaml
    from felix_broker.core.cases import Case

    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        cases = await admin.dataset_get(name)
    if as_json:
        print_json(cases)
    else:
        click.echo(as_yaml(list(map(Case.model_validate, cases))), nl=False)


@datasets.command()
@click.argument("name")
@click.argument("file")
@click.option("--append", is_flag=True, help="Add to the cases that it has.")
@on_broker
async def put(name: str, file: str, append: bool, tenant: str | None, as_json: bool) -> None:
    """Keep the cases of FILE, in place of those that NAME has."""
    from agents_run.evals.case_files import read_cases

    cases = [each.model_dump(exclude_defaults=True) for each in read_cases(file)]
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        kept = await admin.dataset_put(name, cases, append=append)
    _tell(kept, f"{kept['name']} has {counted(kept['cases'], 'case')}.", as_json)


@datasets.command("delete")
@click.argument("name")
@on_broker
async def delete_dataset(name: str, tenant: str | None, as_json: bool) -> None:
    """Drop a dataset. The results of its evals stay."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _tell(await admin.dataset_delete(name), f"Deleted {name}.", as_json)


def _tell(answer: object, words: str, as_json: bool) -> None:
    if as_json:
        print_json(answer)
    else:
        say(words)


def _row(result: "EvalSummary") -> list[str]:
    target = result["target"] + (f"@{result['version']}" if result["version"] else f" ({result['digest'][:6]})")
    passed = [f"{result['passed']:,}/{result['total']:,}"] * bool(result["total"])
    passed += [counted(result["errors"], "error")] * bool(result["errors"])
    passed += [f"{attacks['passed']}/{attacks['total']} attacks"] if (attacks := result.get("adversarial")) else []
    verdict = result["difference"]["verdict"] if "difference" in result else ""
    if result["kind"] == "compare":
        verdict = {"a is better": "worse than a", "b is better": "better than a"}.get(verdict, verdict)
    when, spent = display.moment(result["time_ms"]), dollars(result["spent_microusd"])
    return [result["id"], target, result["dataset"], when, ", ".join(passed), spent, verdict]
