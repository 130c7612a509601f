"""`policy keygen`, `trust`, `untrust`, `sign`, `push` and `show`."""

import os
from typing import Any

import click

from agents_tool.access import open_admin
from agents_tool.commands.service import PATIENCE_S
from agents_tool.options import on_broker
from agents_tool.output import json_option, print_json, say, say_block, warn
from felix_broker.core.errors import Refused

_KEY_BYTES = 16 * 1024


@click.group("policy")
def group() -> None:
    """Hold all of a tenant's agents to signed rules, whatever their manifests say."""


@group.command()
@click.argument("file")
@json_option
def keygen(file: str, as_json: bool) -> None:
    """Write a new signing key to FILE, and print its public key."""
    from felix_broker.client.paths import expand_user
    from felix_broker.wire import bundles

    pem = bundles.new_key()
    try:
        with os.fdopen(os.open(expand_user(file), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as opened:
            opened.write(pem)
    except FileExistsError:
        raise Refused("conflict", f"{file} exists, and may be a key that is in use. Give another name.") from None
    except OSError as error:
        raise Refused("invalid", f"{file} cannot be written: {error.strerror}.") from None
    public_key = bundles.name_of(bundles.read_private_key(pem).public_key())
    if as_json:
        print_json({"public_key": public_key, "file": file})
    else:
        say(public_key)


@group.command()
@click.argument("public_key")
@on_broker
async def trust(public_key: str, tenant: str | None, as_json: bool) -> None:
    """Accept bundles that this key has signed. PUBLIC_KEY is what `keygen` printed, or a file that holds it."""
    await _ask("policy_trust", tenant, as_json, public_key=_public_key(public_key))


@group.command()
@click.argument("public_key")
@on_broker
async def untrust(public_key: str, tenant: str | None, as_json: bool) -> None:
    """Accept no more bundles from this key. The bundle in force stays until a later one replaces it."""
    await _ask("policy_untrust", tenant, as_json, public_key=_public_key(public_key))


@group.command()
@click.argument("bundle")
@click.option("--key", required=True, metavar="FILE", help="The signing key, from `keygen`.")
@click.option("--out", required=True, metavar="FILE", help="Where to write the signed bundle.")
@json_option
def sign(bundle: str, key: str, out: str, as_json: bool) -> None:
    """Check the YAML file BUNDLE and sign it. It needs no broker."""
    from agents_run.files.text import read_text
    from agents_run.files.writing import replacing
    from agents_run.runner.governing import read_bundle
    from agents_run.runner.guard_checks import missing_guards
    from felix_broker.client.paths import expand_user
    from felix_broker.wire import bundles

    private_key, read = bundles.read_private_key(read_text(key, _KEY_BYTES).encode()), read_bundle(bundle)
    signed, target = bundles.sign(read, private_key), expand_user(out)
    if target.resolve() in (expand_user(key).resolve(), expand_user(bundle).resolve()):
        raise Refused("invalid", f"--out would overwrite {out}. Give the signed bundle a name of its own.")
    for warning in missing_guards(read):
        warn(f"Warning: {warning}")
    with replacing(target) as file:
        file.write(f"{signed}\n".encode())
    if as_json:
        print_json({"serial": read.serial, "public_key": bundles.name_of(private_key.public_key()), "file": out})
    else:
        say(f"Signed serial {read.serial} as {out}.")


@group.command()
@click.argument("file")
@on_broker
async def push(file: str, tenant: str | None, as_json: bool) -> None:
    """Put the signed bundle FILE in force. Running swarms and turns have it within seconds."""
    from agents_run.files.text import read_text
    from felix_broker.core.policy import BUNDLE_BYTES

    await _ask("policy_push", tenant, as_json, signed=read_text(file, 2 * BUNDLE_BYTES).strip())


@group.command()
@on_broker
async def show(tenant: str | None, as_json: bool) -> None:
    """Show the bundle in force, and the keys that are trusted."""
    await _ask("policy_show", tenant, as_json)


def _public_key(given: str) -> str:
    """Read here, so that a private key which is given by mistake goes nowhere."""
    from agents_run.files.text import read_text
    from felix_broker.wire import bundles

    is_file = given == "-" or os.path.isfile(given)  # noqa: PTH113
    return bundles.name_of(bundles.read_public_key(read_text(given, _KEY_BYTES) if is_file else given))


async def _ask(op: str, tenant: str | None, as_json: bool, **arguments: Any) -> None:
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        shown = await admin.call(op, **arguments)
    if as_json:
        return print_json(shown)
    import yaml

    if shown["bundle"] is None:
        say("No bundle is in force.")
    else:
        lapsed = ", which is no longer trusted" * (shown["key"] not in shown["trusted"])
        say(f"Serial {shown['serial']} is in force, signed by {shown['key']}{lapsed}:")
        say_block(yaml.safe_dump(shown["bundle"], sort_keys=False, allow_unicode=True, default_flow_style=None))
    say("Trusted keys:" if shown["trusted"] else "No key is trusted.")
    for each in shown["trusted"]:
        say(f"  {each}")
    return None
