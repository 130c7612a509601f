"""A worker's part in the report: it adds its findings to a shared entry, then writes its section under a lease.

Left to chance, the workers would seldom get in each other's way. So they meet on the board at the two moments where
that can happen. The conflicts and the waits that follow are the broker's own.
"""

import asyncio

from agents_tool.demo.findings import KINDS
from agents_tool.demo.report import code
from agents_tool.demo.review import Review
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Lease
from felix_broker.core.errors import Refused
from felix_broker.core.wording import counted

SECTIONS = {
    "security": ("secret", "risky"),
    "correctness": ("syntax", "swallowed"),
    "upkeep": ("complex", "long", "todo"),
}
FINDINGS_KEY = "shared/findings"
REPORT_KEY = "shared/report"
REPORT_LEASE = f"board:{REPORT_KEY}"

_MEETING_S = 20


class SectionWriter:
    def __init__(self, agent: Agent, section: str, pace_s: float) -> None:
        self._agent = agent
        self._section = section
        self._pace_s = pace_s
        self._patience_s = _MEETING_S + 10 * pace_s

    async def write(self, summary: Review) -> str:
        kinds, heading = SECTIONS[self._section], self._section.capitalize()
        found = f"{heading}: {counted(sum(summary['counts'].get(kind, 0) for kind in kinds), 'finding')}."
        await self._share(found)
        worst = next(((kind, finding) for kind in kinds for finding in summary["findings"][kind]), None)
        advice = ""
        if worst is not None:
            kind, finding = worst
            place = f"{finding['file']}:{finding['line']}"
            advice = f" Start at {code(place)}, under {KINDS[kind].heading}."
        await self._add_to_report(f"- {found}{advice}")
        return found

    async def _share(self, line: str) -> None:
        entry = await self._agent.board_get(FINDINGS_KEY)
        await self._meet("findings", "I have read the findings, and am about to add mine.")
        value, version = entry.value, entry.version
        while True:
            await asyncio.sleep(self._pace_s)
            try:
                await self._agent.board_put(FINDINGS_KEY, _with_line(value, line), version)
                return
            except Refused as refusal:
                if refusal.code != "conflict":
                    raise
                value, version = refusal.details["value"], refusal.details["version"]

    async def _add_to_report(self, line: str) -> None:
        lease = await self._take_turn()
        try:
            await asyncio.sleep(self._pace_s)
            entry = await self._agent.board_get(REPORT_KEY)
            await self._agent.board_put(REPORT_KEY, _with_line(entry.value, line), entry.version)
        finally:
            await self._agent.lease_release(lease)

    async def _take_turn(self) -> Lease:
        reason = f"Writing the {self._section} section"
        try:
            lease = await self._agent.lease_take(REPORT_LEASE, reason=reason)
        except Refused as refusal:
            if refusal.code != "held":
                raise
            # Sent in this order, so the worker is in line by the time that it says so.
            lease, _ = await asyncio.gather(
                self._agent.lease_take(REPORT_LEASE, reason=reason, wait_s=2 * self._patience_s),
                self._announce("report", "I am in line for the report."),
            )
        else:
            await self._meet("report", "I have the lease on the report.")
        return lease

    async def _meet(self, point: str, news: str) -> None:
        """Waits for the other sections' writers, but not for ever, since one may have died."""
        await self._announce(point, news)
        await asyncio.gather(
            *(self._agent.board_get(f"shared/ready/{point}/{each}", wait_s=self._patience_s) for each in SECTIONS)
        )

    async def _announce(self, point: str, news: str) -> None:
        key = f"shared/ready/{point}/{self._section}"
        await self._agent.board_put(key, news, (await self._agent.board_get(key)).version)


def _with_line(text: str | None, line: str) -> str:
    """A second attempt at the task adds nothing twice."""
    return "\n".join(dict.fromkeys([*(text or "").splitlines(), line]))
