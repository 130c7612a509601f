import json
import os
import signal

import pytest

from felix_broker.wire.tokens import Identity


def problems(stack, **env):
    done = stack.cli("doctor", "--json", env=env)
    report = json.loads(done.stdout)
    found = {check["check"]: check["message"] for check in report["checks"] if check["status"] == "problem"}
    assert (done.returncode, report["ok"]) == ((1, False) if found else (0, True))
    return found


def test_a_healthy_stack_has_no_problems(stack):
    assert problems(stack, FELIX_TOKEN=stack.home.admin_token("default")) == {}


def test_doctor_says_how_to_start_a_stack_and_creates_nothing(idle_stack):
    assert "agents-tool up" in problems(idle_stack)["stack"]
    assert not idle_stack.home.path.exists()


def test_every_problem_is_reported_with_its_mend(idle_stack):
    identity = Identity(kind="admin", tenant="default", credential="c", url="nats://example.invalid")
    expired = idle_stack.home.keys().token(identity, expires_s=-60)
    idle_stack.home.path.chmod(0o755)

    found = problems(idle_stack, FELIX_TOKEN=expired, FELIX_NATS_SERVER=str(idle_stack.home.path / "missing"))

    assert "chmod 700" in found["home"]
    assert "FELIX_NATS_SERVER" in found["server"]
    assert "expired" in found["token"]


@pytest.mark.slow
def test_a_suspended_broker_is_not_taken_for_a_healthy_one(own_stack):
    os.kill(own_stack.running.broker_pid, signal.SIGSTOP)

    assert "does not answer" in problems(own_stack)["stack"]
