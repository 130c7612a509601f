"""The tenant's policy as a runner knows it, and what it makes of a manifest. A bundle only ever tightens one."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agents_run.manifest.globs import matches
from agents_run.manifest.schema import AgentSpec, Manifest
from felix_broker.core.errors import Refused
from felix_broker.core.policy import AfterUntrusted, Bundle, Guardrail
from felix_broker.core.wording import listed

POLL_S = 2
STALE_S = 10
"""With no word of the policy for this long, no step is taken."""
REFUSED = "policy_refused"


class PolicyFeed:
    """Shared by all the agents of a process, so a step asks nobody."""

    def __init__(self, *, is_live: bool = True) -> None:
        """One that is not live has no bundle, and never will."""
        self.bundle: Bundle | None = None
        self._fresh_until = float("-inf" if is_live else "inf")
        self._refusal: Refused | None = None
        self._heard, self._changed = asyncio.Event(), asyncio.Event()

    @property
    def serial(self) -> int:
        return self.bundle.serial if self.bundle else 0

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() < self._fresh_until

    def hear(self, answer: Mapping[str, Any]) -> None:
        """`answer` is that of `policy_get`, or of another feed's `tell`."""
        if "refused" in answer:
            return self.fail(Refused(REFUSED, answer["refused"]))
        if answer["serial"] != self.serial:
            try:
                self.bundle = Bundle.model_validate(answer["bundle"]) if answer["serial"] else None
            except ValueError:
                message = f"This runner cannot read the policy with serial {answer['serial']}. Upgrade it."
                return self.fail(Refused(REFUSED, message))
            _ring(self._changed)
        self._fresh_until, self._refusal = time.monotonic() + STALE_S, None
        return _ring(self._heard)

    def tell(self, serial: int | None) -> dict[str, Any] | None:
        """For a feed in another process, which has this serial. None if there is nothing sure to tell."""
        if self._refusal:
            return {"refused": self._refusal.message}
        bundle = self.bundle.model_dump(mode="json") if self.bundle and serial != self.serial else None
        return {"serial": self.serial, "bundle": bundle} if self.is_fresh else None

    def fail(self, refusal: Refused) -> None:
        self._fresh_until, self._refusal = float("-inf"), refusal
        _ring(self._changed)

    def require_known(self) -> None:
        if self._refusal:
            raise Refused(self._refusal.code, self._refusal.message, self._refusal.details)

    async def until_fresh(self) -> None:
        while not self.is_fresh:
            await self._heard.wait()

    async def until_not(self, serial: int) -> None:
        """Raises `Refused` if the policy can no longer be learnt."""
        while self.serial == serial and not self._refusal:
            await self._changed.wait()
        self.require_known()


def _ring(event: asyncio.Event) -> None:
    event.set()
    event.clear()


def spec_under(spec: AgentSpec, bundle: Bundle | None) -> AgentSpec:
    if bundle is None:
        return spec
    lower = {name: most for name, most in bundle.limits if most is not None and most < getattr(spec.limits, name)}
    rules = {"deny": _joined(bundle.deny, spec.deny), "approvals": _joined(bundle.approvals, spec.approvals)}
    return spec.model_copy(update={"limits": spec.limits.model_copy(update=lower), **(rules if spec.model else {})})


def guardrails_under(manifest: Manifest, bundle: Bundle | None) -> list[Guardrail]:
    """The bundle's come first, so that no mask of the manifest's hides anything from them."""
    return [*bundle.guardrails, *manifest.guardrails] if bundle else manifest.guardrails


def after_untrusted_under(manifest: Manifest, bundle: Bundle | None) -> AfterUntrusted:
    own = manifest.after_untrusted
    if bundle is None:
        return own
    return own.model_copy(update={name: _joined(globs, getattr(own, name)) for name, globs in bundle.after_untrusted})


def merged(manifest: Manifest, bundle: Bundle | None) -> Manifest:
    agents = {name: spec_under(spec, bundle) for name, spec in manifest.agents.items()}
    rules = {
        "guardrails": guardrails_under(manifest, bundle),
        "after_untrusted": after_untrusted_under(manifest, bundle),
    }
    return manifest.model_copy(update={"agents": agents, **rules})


def described(manifest: Manifest, bundle: Bundle) -> Iterator[str]:
    """The rules of a manifest that is `merged`, for a person."""
    yield f"Its rules, with those of the tenant's policy (serial {bundle.serial}) merged in:"
    for name, spec in manifest.agents.items():
        limits = [f"{limit} {getattr(spec.limits, limit):,}" for limit, most in bundle.limits if most]
        yield from _lines(name, deny=spec.deny, approvals=spec.approvals, limits=limits)
    for each in manifest.guardrails:
        yield f"  guardrail {each.label}: {each.action} on {', '.join(each.on)}"
    yield from _lines("after_untrusted", **dict(manifest.after_untrusted))


def _lines(subject: str, **rules: Sequence[str]) -> Iterator[str]:
    return (f"  {subject} {name}: {', '.join(each)}" for name, each in rules.items() if each)


def require_allowed(manifest: Manifest, bundle: Bundle | None) -> None:
    """Only a model's tool calls pass the governor."""
    if bundle is None or not bundle.has_tool_rules:
        return
    others = {name: spec.host or name for name, spec in manifest.agents.items() if not spec.model}
    if names := [
        name for name, host in others.items() if not any(matches(each, bundle.ungoverned) for each in (name, host))
    ]:
        raise Refused(
            REFUSED,
            f"The tenant's policy (serial {bundle.serial}) has rules for tools, which cannot hold a host, a command or "
            f"a function. So it refuses {listed(names)}. A bundle can allow each by name, under `ungoverned`.",
            {"serial": bundle.serial, "agents": names},
        )


def _joined(first: Sequence[str], second: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))
