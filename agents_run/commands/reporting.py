"""How the commands of `agents-run` take `--json`, and say that they have failed."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import click

from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.inert import inert

INTERRUPTED = 130
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@contextmanager
def reported(as_json: bool, facts: Callable[[], Mapping[str, object]] = dict) -> Iterator[None]:
    """`facts` gives what JSON has beside the error."""
    try:
        yield
    except (Refused, Unavailable) as error:
        refusal = error if isinstance(error, Refused) else Refused("unavailable", str(error))
        if as_json:
            fields = {"code": refusal.code, "message": refusal.message, "details": refusal.details}
            click.echo(json.dumps({**facts(), "error": fields}))
        raise click.ClickException(shown(refusal.message)) from None


def shown(text: str) -> str:
    return "\n".join(inert(line.expandtabs(4)) for line in text.split("\n"))
