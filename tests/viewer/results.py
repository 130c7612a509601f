"""Results of evals, as a runner would keep them."""

START_MS = 1_780_000_000_000


def case(case_id, status="passed", **fields):
    score = {"passed": 1, "failed": 0, "error": None}[status]
    spent = {"spent_microusd": 1_200, "spent_tokens": 340, "model_calls": 2, "tool_calls": 1, "duration_ms": 1_500}
    outcome = {"status": status, "passed": status == "passed", "score": score, "why": ""}
    return {"id": case_id, "repeat": 1, "run": "a-case"} | outcome | spent | fields


def result(run, cases, **fields):
    scores = [each["score"] for each in cases if each["score"] is not None]
    return {
        "id": run,
        "run": run,
        "kind": "eval",
        "target": "support",
        "version": 1,
        "digest": "9f3c2ab" + "0" * 57,
        "dataset": "orders",
        "time_ms": START_MS,
        "passed": sum(each["passed"] for each in cases),
        "total": len(cases),
        "errors": len(cases) - len(scores),
        "score": sum(scores) / len(scores) if scores else None,
        "spent_microusd": sum(each["spent_microusd"] for each in cases),
        "spent_tokens": sum(each["spent_tokens"] for each in cases),
        "cases": cases,
    } | fields


def replay(run, service, cases, verdict="stable is better", **fields):
    difference = {"cases": len(cases), "mean": -0.4, "low": -0.7, "high": -0.1, "verdict": verdict}
    about = {"kind": "replay", "target": service, "version": 2, "dataset": f"{service} (live traffic)"}
    return result(run, cases, difference=difference, **about | fields)


async def keep(desk, *results):
    async with desk.admin() as admin:
        for each in results:
            await admin._keep("eval_put", each)
