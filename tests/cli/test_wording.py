import shlex

import pytest

from agents_tool.commands.log import _STYLES
from agents_tool.display import command_line
from agents_tool.output import inert
from felix_broker.core.durations import format_duration, parse_duration_s
from felix_broker.core.sentences import SENTENCES
from felix_broker.wire.tokens import Identity


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("90s", 90), ("5M", 300), ("1h 30m", 5400), ("1.5d", 129_600), ("250ms", 0.25)]
)
def test_durations_are_read_as_typed(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-5", "nan", "inf", "1,5m", "1h30", "5 months"])
def test_what_is_not_a_duration_is_not_guessed_at(text):
    with pytest.raises(ValueError, match="such as 90"):
        parse_duration_s(text)


def test_durations_are_shown_to_two_units():
    assert [format_duration(ms) for ms in (1500, 59_990, 5_400_000, 90_061_000)] == ["1.5s", "1m", "1h 30m", "1d 1h"]


def test_control_codes_are_spelt_out_and_other_text_is_kept():
    assert inert("a\x1b[2J\x9b\u202e\nb") == r"a\x1b[2J\x9b\u202e b"
    assert inert("Café 日本 👩\u200d💻") == "Café 日本 👩\u200d💻"


def test_every_tone_has_a_style():
    assert {tone for tone, *_ in SENTENCES.values()} == _STYLES.keys()


def test_a_suggested_command_survives_the_shell():
    identity = Identity("agent", "acme", "c", "nats://127.0.0.1:1", run="r")
    words = shlex.split(command_line(identity, "task requeue", "-x; echo $HOME"))
    assert words == ["agents-tool", "task", "requeue", "--tenant=acme", "--", "r", "-x; echo $HOME"]
