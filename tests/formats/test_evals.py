"""Evals as they were first stored open in every later version. Never regenerate `1-evals`.

Its backup has the service `shop`, whose canary was rolled back, the dataset `words`, the eval `first` on it,
and `forked`, a fork of that eval's run. `baseline.json` is what that eval saved.
"""

import json
from pathlib import Path

import pytest

from tests.evals.support import Lab

FOLDER = Path(__file__).with_name("1-evals")
KNOWN = json.loads((FOLDER / "known.json").read_text())


@pytest.mark.slow
async def test_datasets_results_baselines_anomalies_and_forks_go_on(idle_stack, tmp_path):
    url = idle_stack.start_from(FOLDER, "backup", tmp_path).http_url

    with Lab(idle_stack.home.admin_token("default"), url, tmp_path, idle_stack.env) as lab:
        shown, saved = await lab.call("service_show", "shop"), json.loads((FOLDER / "baseline.json").read_text())
        assert (shown["canary"], shown["weight"], shown["anomalies"]) == (2, 0, KNOWN["anomalies"])
        assert await lab.call("dataset_get", "words") == KNOWN["cases"]
        assert (await lab.request("GET", "/api/v1/evals/first")).json()["cases"] == saved["cases"]
        assert (await lab.records("forked"))[: len(KNOWN["records"])] == KNOWN["records"]
        await lab.verify("forked")
        assert lab.result("eval", "shop", "words", "--baseline", FOLDER / "baseline.json")["passed"] == 1
