"""`run views`: a read-only credential for stock NATS clients."""

import click

from agents_tool.access import local_home, open_admin
from agents_tool.options import expires_option, on_broker, run_argument
from agents_tool.output import print_json, say


@click.command()
@run_argument
@expires_option
@on_broker
async def views(run: str, expires_s: float | None, tenant: str | None, as_json: bool) -> None:
    """Make a NATS credential that can only read a run's views."""
    async with open_admin(tenant, about_run=run) as admin:
        made = await admin.run_views(run, expires_s=expires_s)
    # Each credential has its own prefixes, so replacing an earlier file would break whoever uses it.
    name = f"views-{made['api_prefix'].rpartition('.')[2]}"
    path = local_home().save_token(admin.identity.tenant, made["run"], name, made["creds"].rstrip(), ".creds")
    if as_json:
        print_json({key: value for key, value in made.items() if key != "creds"} | {"creds_file": str(path)})
        return
    say(f"Saved a read-only credential for the views of {made['run']}. Give a NATS client the first four:")
    for label, value in {
        "Credential": str(path),
        "URL": made["url"],
        "Inbox prefix": made["inbox_prefix"],
        "JetStream API prefix": made["api_prefix"],
        "Run id": f"{made['run_id']} (each key starts with it and a dot)",
        "Buckets": " ".join(made["buckets"].values()),
        "Messages": f"{made['messages_subject']} in the stream {made['messages_stream']}",
    }.items():
        say(f"  {label:<22}{value}")
    say(f"Revoke it with `agents-tool token revoke {made['id']}`.")
