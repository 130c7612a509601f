"""Gives the spend proxy the runtime token of whoever calls it. That token never leaves this process."""

import dataclasses
from dataclasses import dataclass

from broker.client.agent import connect
from broker.core.errors import Refused
from broker.core.roles import OPERATOR
from broker.wire.signing import Keys
from broker.wire.tokens import read_token
from viewer.visit import PATIENCE_S

# `/join` hashes the key that it is given, so no window can ask for this slot.
_PROXY_SLOT = "f" * 64


@dataclass
class RuntimeIssuer:
    keys: Keys
    nats_url: str

    def verify(self, token: str) -> None:
        if self.keys.verify(token).kind not in ("agent", "invite"):
            raise Refused("denied", "The API key must be an agent's token or an invite.")

    async def runtime_token(self, token: str) -> str:
        caller = self.keys.verify(token)
        operator = dataclasses.replace(caller, kind="agent", credential=OPERATOR, name=OPERATOR)
        as_operator = self.keys.token(operator, expires_s=2 * PATIENCE_S)
        async with connect(as_operator, join=False, url=self.nats_url, patience_s=PATIENCE_S) as client:
            if caller.kind == "invite":
                redeemed = await client.call("invite_redeem", invite=caller.credential, slot=_PROXY_SLOT)
                caller = read_token(redeemed["token"])
            found = await client.call("agent_runtime", credential=caller.credential)
        return self.keys.token(dataclasses.replace(caller, kind="runtime", credential=found["credential"]))
