import json

import pytest

from agents_run.tools.matching import objections
from felix_agents import Guardrail

EVERY_KIND = Guardrail(pii=["email", "phone", "card", "iban", "ssn", "ip", "mac"])


def objection(guardrail, text):
    return objections(guardrail, [text]).get(text)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *[("email", each) for each in ("ann.lee+x@mail.example.co.uk", "jörg@bücher.de", "a\u200bnn\uff20example.org")],
        *[("phone", each) for each in ("+44 20 7946 0958", "(415) 555-0132", "415.555.0132", "+14155550132")],
        ("phone", "020 7946 0958"),
        *[("card", each) for each in ("4111111111111111", "4111-1111-1111-1111", "3782 822463 10005")],
        *[("card", each) for each in ("4111\u00a01111\n1111 1111", "\uff14111 1111 1111 1111")],
        *[("iban", each) for each in ("DE89 3704 0044 0532 0130 00", "gb82west12345698765432")],
        *[("ssn", each) for each in ("123-45-6789", "123 45 6789")],
        *[("ip", each) for each in ("192.0.2.17", "2001:db8::8a2e:370:7334", "::ffff:192.0.2.1")],
        ("mac", "00:1A:2B:3C:4D:5E"),
    ],
)
def test_personal_data_is_masked_and_the_rest_stays(kind, text):
    for around in ("It is {}.", "({}) and more", "{}"):
        assert objection(Guardrail(pii=[kind]), around.format(text)).masked == around.format(f"[{kind}]")


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112",
        "GB83WEST12345698765432",
        " ".join(map(str, range(20, 70))),
        "On 2026-03-14 at 12:30:45, order 1234567890 cost 1,299.00.",
        "version 1.2.3.4.5 or 999.1.1.1, std::vector, a[::2], @handle",
        "000-12-3456 at 1767225600000",
    ],
)
def test_what_only_looks_like_it_passes(text):
    assert objection(EVERY_KIND, text) is None


def test_a_card_is_found_beside_other_numbers():
    assert objection(EVERY_KIND, "no 12 4111 1111 1111 1111 09 27").masked == "no 12 [card] 09 27"


def test_json_hides_nothing_behind_an_escape_and_stays_json():
    text = '{"to": "ann\\u0040example.org", "note": "card\\n4111\\n1111 1111 1111", "n": [4111111111111111, 2]}'

    masked = json.loads(objection(EVERY_KIND, text).masked)

    assert masked == {"to": "[email]", "note": "card\n[card]", "n": ["[card]", 2]}


def test_a_pattern_that_backtracks_without_end_runs_out_of_time():
    with pytest.raises(TimeoutError):
        objection(Guardrail(pattern=r"(a|aa)+$", seconds=0.1), "a" * 200 + "!")


@pytest.mark.parametrize("piece", ["a", "1", "a.", "a@", ":", "+1", "a-"])
def test_the_kinds_of_personal_data_get_through_a_long_awkward_text(piece):
    assert objection(EVERY_KIND.model_copy(update={"seconds": 60}), piece * 100_000) is None
