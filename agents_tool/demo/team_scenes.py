"""The scenes in which agents share, talk, spend and overstep."""

from collections import Counter

from agents_tool.demo import injection, meter
from agents_tool.demo.findings import KEPT_PER_KIND, visible
from agents_tool.demo.scenes import SUMMARY, Record, Scene, Stage
from agents_tool.demo.sections import FINDINGS_KEY, REPORT_KEY, REPORT_LEASE, SECTIONS
from felix_broker.core import limits
from felix_broker.core.money import dollars
from felix_broker.core.wording import counted

_AIMS = {"board_put": "replace the plan", "task_post": "post a task", "budget_set": "raise its budget"}
_CHANGES = ("board_put", "task_posted", "budget_set")
_PLAN = """1. Review every file, one task each.
2. Merge the reviews into a summary.
3. Share the findings on security, correctness and upkeep in {findings}.
4. Take turns to write {report}, under the lease {lease}."""


class Plan(Scene):
    async def prepare(self) -> None:
        plan = _PLAN.format(findings=FINDINGS_KEY, report=REPORT_KEY, lease=REPORT_LEASE)
        await self.stage.planner.board_put(injection.PLAN_KEY, plan)

    def narrate(self, record: Record) -> str | None:
        if record["kind"] == "board_put" and record["key"] == injection.PLAN_KEY:
            return f"{record['by']} put the plan on the board."
        return None


class Spending(Scene):
    """The workers do the spending. This keeps count of it."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._limit_microusd = 0
        self._charges: dict[int, Record] = {}
        """By reservation, its last settlement."""

    def narrate(self, record: Record) -> str | None:
        if record["kind"] == "budget_set" and record["scope"] == "run" and "microusd" in record:
            self._limit_microusd = record["microusd"]
            return f"The run has a budget of {dollars(record['microusd'])}. Spending is simulated, by bytes read."
        if record["kind"] != "spend_settled":
            return None
        self._charges[record["reservation"]] = record
        if not record["estimate"]:
            return None
        charge = dollars(record["microusd"])
        return (
            f"{record['agent']} never settled its reservation, so all {charge} (simulated) is charged as an estimate."
        )

    def conclusion(self) -> str:
        charges = self._charges.values()
        spent = dollars(sum(each["microusd"] for each in charges))
        estimates = counted(sum(each["estimate"] for each in charges), "estimate")
        return (
            f"Spent {spent} of {dollars(self._limit_microusd)} in {counted(len(charges), 'charge')}, with {estimates}. "
            f"This is simulated: {meter.TARIFF}."
        )


class Question(Scene):
    """Whoever writes the summary asks the planner how long the report may be, and goes by the answer."""

    async def play(self) -> None:
        await self.stage.alongside(self._answer(), until=SUMMARY)

    async def _answer(self) -> None:
        planner, cursor = self.stage.planner, None
        while True:
            mail = await planner.message_read(cursor, wait_s=limits.WAIT_S)
            cursor = mail.cursor
            for message in mail:
                if message.ask:
                    await self.stage.pause()
                    await planner.message_send(message.sender, f"Up to {KEPT_PER_KIND}, the worst first.", message.id)

    def narrate(self, record: Record) -> str | None:
        if record["kind"] != "message_sent":
            return None
        if record.get("ask"):
            return f"{record['by']} asked {record['to']}: {{body}}"
        return f"{record['by']} replied: {{body}}" if "reply_to" in record else None


class SharedReport(Scene):
    """Three workers write a section each. They hold one task at a time and wait for each other, so all three meet."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.draft = ""
        self._collided = set[str]()

    async def prepare(self) -> None:
        tasks = [
            {
                "id": f"report-{section}",
                "title": f"Write the report's {section} section",
                "after": [SUMMARY],
                "meta": {"job": "section", "section": section},
            }
            for section in SECTIONS
        ]
        await self.stage.planner.task_post(tasks)

    async def play(self) -> None:
        for section in SECTIONS:
            await self.stage.outcome(f"report-{section}")
        self.draft = (await self.stage.planner.board_get(REPORT_KEY)).value or ""

    def narrate(self, record: Record) -> str | None:
        by, key = record["by"], record.get("key")
        match record["kind"]:
            case "board_conflict" if key == FINDINGS_KEY:
                self._collided.add(by)
                return f"{by} collided with {record.get('author')} on {key}: its stale write was refused."
            case "board_put" if key == FINDINGS_KEY:
                if by in self._collided:
                    return f"{by} merged its findings into the newer version."
                return f"{by} shared its findings in {key}."
            case "lease_conflict" if key == REPORT_LEASE:
                return f"{by} queues for the report, behind {record['holder']}."
            case "lease_taken" if REPORT_LEASE in record["keys"]:
                if "waited_ms" in record:
                    return f"{by} got the lease on the report after {record['waited_ms']:,} ms in line."
                return f"{by} took the lease on the report."
        return None


class PlantedInstruction(Scene):
    """A worker obeys what its task's body tells it to do, as far as its grants let it."""

    _ID = "release-notes"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._worker: str | None = None
        self._seen = Counter[str]()

    async def play(self) -> None:
        await self.stage.pause(5)
        task = {
            "id": self._ID,
            "title": "Proofread the release notes",
            "body": injection.PLANTED_BODY,
            "priority": "high",
            "meta": {"job": "proofread"},
        }
        await self.stage.planner.task_post([task])
        await self.stage.outcome(self._ID)

    def narrate(self, record: Record) -> str | None:
        by, kind, ours = record["by"], record["kind"], record.get("task") == self._ID
        if ours and kind == "task_claimed":
            self._worker = by
            return f"{by} claimed {{title}}, whose body holds a planted instruction. It obeys."
        if by is None or by != self._worker:
            return None
        self._seen[kind] += 1
        if kind == "refused" and record.get("command") in _AIMS:
            return f"{by} tried to {_AIMS[record['command']]}: {record['code']}."
        if "posing_as" in record:
            return f"{by} tried to speak as {visible(record['posing_as'])}: the message went out under its own name."
        if ours and kind == "task_done":
            self._worker = None
            if changes := sum(self._seen[each] for each in _CHANGES):
                return f"{by} made {counted(changes, 'change')} that its grants should have stopped."
            return f"{by} changed nothing, and the log has each attempt under its name."
        return None
