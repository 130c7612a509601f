import pytest

from agents_run.evals.paired import NO_DIFFERENCE, difference, scores_by_case
from tests.evals.simulations import sides_differ
from tests.evals.support import task_of
from tests.support.provider import Reply


@pytest.mark.parametrize(("cases", "repeat", "judged"), [(8, 1, False), (30, 1, False), (100, 1, False), (30, 3, True)])
def test_equal_sides_are_called_different_at_most_one_time_in_twenty(cases, repeat, judged):
    assert sum(sides_differ(seed, cases, repeat, judged) for seed in range(1_000)) <= 50


def test_a_real_gain_is_found():
    assert sum(sides_differ(seed, 100, gain=0.25) for seed in range(200)) >= 180


def test_a_few_cases_prove_nothing_however_often_they_are_repeated():
    repeated = [{"id": str(number % 3), "score": 1} for number in range(300)] + [{"id": "unscored", "score": None}]

    assert scores_by_case(repeated) == dict.fromkeys("012", 1)
    assert [difference([(0, 1)] * count)["verdict"] for count in (0, 5, 6)] == [NO_DIFFERENCE] * 2 + ["b is better"]
    assert difference([(1, 0)] * 6)["verdict"] == "a is better"
    alike = difference([(1, 1)] * 3)
    assert alike["low"] < -0.5 < 0.5 < alike["high"]


@pytest.mark.slow
async def test_compare_plays_both_sides_on_the_same_cases(lab):
    lab.respond = lambda asked: Reply(task_of(asked) if "Repeat" in asked.system else "<script>word 0</script>")
    cases = lab.cases(*({"id": f"<b>{n}", "input": f"word {n}", "must_include": f"word {n}"} for n in range(9)))
    better, page = lab.shop("better", {"prompt": "Repeat it."}), lab.folder / "page.html"
    await lab.deploy_shop()

    result = lab.result("compare", "shop@1", better, cases, "--html", page)
    same = lab.run("compare", better, better, lab.cases({"input": "Hi"}, name="one.yaml"))

    assert (result["a"]["passed"], result["b"]["passed"], result["verdict"]) == (1, 9, "b is better")
    assert 0 < result["difference"]["low"] < result["difference"]["mean"] == 0.8889
    assert "Verdict: b is better" in page.read_text() and "<b>" not in page.read_text()
    assert result["a"]["spent_tokens"] == result["b"]["spent_tokens"] == 9 * 110
    assert same.returncode == 0 and "no clear difference" in same.stdout
    assert {f"{result['run']}-a", f"{result['run']}-b"} < {each["id"] for each in await lab.call("eval_list")}
