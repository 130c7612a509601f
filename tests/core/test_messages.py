import pytest

from felix_broker.core import limits
from felix_broker.core.names import SENDER_FIELDS
from felix_broker.core.roles import OPERATOR


@pytest.fixture(autouse=True)
def team(swarm):
    for name, role in (("lead", "planner"), ("w1", "worker"), ("w2", "worker"), ("watcher", "viewer")):
        swarm.add(name, role)


def say(swarm, who, to, body="", **fields):
    return swarm.must(who, "message_send", to=to, body=body, **fields)["id"]


def bodies(swarm, who, **arguments):
    return [message["body"] for message in swarm.must(who, "message_read", **arguments)["messages"]]


@pytest.mark.parametrize(
    ("to", "recipients"), [("W2", ["w2"]), ("role:planner", ["lead"]), ("role:worker", ["w2"]), ("*", ["lead", "w2"])]
)
def test_an_address_is_resolved_when_the_message_is_sent(swarm, to, recipients):
    say(swarm, "w1", to, "hello")
    swarm.add("latecomer")

    assert [name for name in swarm.tokens if bodies(swarm, name)] == recipients


@pytest.mark.parametrize(("to", "hint"), [("leed", "'lead'?"), ("role:planer", "'planner'?")])
def test_an_unknown_address_is_refused_with_the_nearest_match(swarm, to, hint):
    assert hint in swarm.send("w1", "message_send", to=to).message


def test_mail_that_nobody_could_read_is_refused(swarm):
    swarm.must(OPERATOR, "agent_revoke", name="w2")

    assert [swarm.send("w1", "message_send", to=to).code for to in ("w2", "role:worker")] == ["not_found"] * 2


def test_mail_keeps_its_order_and_stays_unread_until_its_cursor_comes_back(swarm):
    for who, body in (("w1", "1"), ("lead", "2"), ("w1", "3")):
        say(swarm, who, "w2", body)
    page = swarm.must("w2", "message_read", limit=2)
    swarm.restart()

    assert page["more"]
    assert bodies(swarm, "w2") == ["1", "2", "3"]
    assert bodies(swarm, "w2", after=page["cursor"]) == ["3"]
    swarm.must("w2", "message_mark_read", through=page["cursor"])
    swarm.restart()
    assert bodies(swarm, "w2") == ["3"]
    assert swarm.must("w2", "status")["unread"] == 1
    assert bodies(swarm, "w2", after=0) == ["1", "2", "3"]


def test_a_cursor_marks_neither_later_mail_nor_anothers_and_is_logged_once(swarm):
    say(swarm, "lead", "*", "first")
    for _ in range(2):
        swarm.must("w1", "message_mark_read", through=swarm.state.offset)
    say(swarm, "lead", "*", "second")

    assert bodies(swarm, "w1") == ["second"]
    assert bodies(swarm, "w2") == ["first", "second"]
    assert len(swarm.records("mail_read")) == 1


def test_a_reader_that_waits_is_woken_by_its_own_mail(swarm):
    waiting = swarm.park("w2", "message_read")
    say(swarm, "w1", "lead")
    assert waiting.answer is None
    message = say(swarm, "w1", "w2")

    assert waiting.answer["cursor"] == message


def test_a_question_gets_its_first_reply_which_can_be_marked_read_alone(swarm):
    question = say(swarm, "lead", "role:worker", "which?", ask=True)
    waiting = swarm.park("lead", "message_reply", message=question)
    say(swarm, "w1", "lead", "unrelated")
    say(swarm, "w1", "w2", "not to the asker", reply_to=question)
    assert swarm.must("w2", "status")["to_answer"] == [{"id": question, "sender": "lead", "preview": "which?"}]
    reply = say(swarm, "w1", "lead", "this", reply_to=question)
    say(swarm, "w2", "lead", "that", reply_to=question)
    swarm.must("lead", "message_mark_read", message=reply)

    assert [each["body"] for each in waiting.answer["reply"]] == ["this"]
    assert bodies(swarm, "lead") == ["unrelated", "that"]
    assert "to_answer" not in swarm.must("w2", "status")


def test_a_late_reply_lands_in_the_inbox(swarm):
    question = say(swarm, "w1", "lead", "which?", ask=True)
    waiting = swarm.park("w1", "message_reply", message=question, wait_s=1)
    swarm.advance(1_000)
    assert waiting.answer == {"reply": []}
    assert swarm.must("w1", "status")["asked"][0]["id"] == question
    say(swarm, "lead", "w1", "this", reply_to=question)

    assert swarm.must("w1", "message_read")["messages"][0]["reply_to"] == question


def test_a_bystander_can_neither_answer_a_question_nor_read_its_reply(swarm):
    question = say(swarm, "w1", "lead", ask=True)

    assert swarm.send("w2", "message_send", to="w1", reply_to=question).code == "not_found"
    assert swarm.send("w2", "message_reply", message=question).code == "not_found"


@pytest.mark.parametrize("field", SENDER_FIELDS)
def test_a_named_sender_is_ignored_and_logged(swarm, field):
    say(swarm, "w1", "w2", **{field: "lead"})
    (message,) = swarm.must("w2", "message_read")["messages"]

    assert message["sender"] == "w1"
    assert "lead" not in message.values()
    assert (swarm.log[-1]["by"], swarm.log[-1]["posing_as"]) == ("w1", "lead")


@pytest.mark.parametrize("name", ["w1", "W1", None, ""])
def test_naming_oneself_or_nobody_is_not_logged_as_posing(swarm, name):
    say(swarm, "w1", "w2", sender=name)

    assert "posing_as" not in swarm.log[-1]


def test_a_sender_with_too_much_unread_mail_waits_for_it_to_be_read(swarm, monkeypatch):
    monkeypatch.setattr(limits, "UNREAD_PER_SENDER", 2)
    message = say(swarm, "w1", "*")

    assert swarm.send("w1", "message_send", to="w2").code == "too_large"
    swarm.must("w2", "message_mark_read", through=message)
    assert say(swarm, "w1", "w2") > message


def test_a_cursor_from_the_future_marks_nothing_as_read(swarm):
    swarm.add("reader")
    swarm.must("operator", "message_send", to="reader", body="hello")

    assert swarm.send("reader", "message_mark_read", through=swarm.state.offset + 1).code == "invalid"
    assert swarm.must("reader", "status")["unread"] == 1
