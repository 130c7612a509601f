"""A reply's text is masked while it streams, wherever the provider cuts it."""

import pytest

from agents_run.manifest.schema import Manifest
from agents_run.model.deltas import MaskedStream
from agents_run.tools.secrets import SHAPES, Masker

RANDOM = "x7Kq2Rm9Zb4Tw8Yc3Vn6Hd5Jf1Lp0Gs"
OWN = {"OPENAI_API_KEY": f"Q{RANDOM}", "VAULT_PASSWORD": "correct horse 9 battery", "MY_TOKEN": "pässwörd-9x7Kq2"}
SHAPED = [
    "AKIAX7KQ2RM9ZB4TW8YC",
    *(prefix + RANDOM for prefix in ("ghp_", "ghs_", "github_pat_", "glpat-", "xoxb-", "AIza", "sk-", "rk_live_")),
    f"eyJ{RANDOM}.{RANDOM}.{RANDOM}",
    f"-----BEGIN PRIVATE KEY-----\n{RANDOM}\n{RANDOM}\n-----END PRIVATE KEY-----",
    f"postgres://app:{RANDOM}@db",
    "felix-claim-" + "0123456789abcdef" * 2,
]


@pytest.fixture
def masker(monkeypatch):
    for name, value in OWN.items():
        monkeypatch.setenv(name, value)
    return Masker(Manifest(version=1, agents={"a": {"model": "openai:x"}}))


def streamed(masker, pieces):
    stream = MaskedStream(masker, (sent := []).append)
    for piece in pieces:
        stream.add(piece)
    stream.end()
    return sent


def test_every_shape_of_secret_has_a_sample():
    assert [what for what, shape in SHAPES.items() if not any(map(shape.search, SHAPED))] == []


@pytest.mark.parametrize("secret", [*OWN.values(), *SHAPED], ids=lambda secret: secret[:6])
@pytest.mark.parametrize("around", ["The key is {}. Keep it.", '{{"key":"{}"}}', "鍵は {}"])
def test_the_pieces_add_up_to_the_masked_whole(masker, secret, around):
    text = around.format(secret)
    cuts = [list(text), *([text[:at], text[at:]] for at in range(len(text)))]

    assert secret not in masker.mask(text)
    assert {"".join(streamed(masker, pieces)) for pieces in cuts} == {masker.mask(text)}


def test_a_key_that_is_glued_to_a_word_gives_away_no_more_than_its_first_characters(masker):
    assert "".join(streamed(masker, f"key{OWN['OPENAI_API_KEY']}!")) == "keyQx7*****!"


@pytest.mark.parametrize("pieces", [["Hel", "lo", ", wor", "ld", "!"], ["鷺が", "いる"], ['{"n": ', "12", "}"]])
def test_ordinary_text_is_passed_on_as_it_comes(masker, pieces):
    assert streamed(masker, pieces) == pieces


def test_an_emoji_that_arrives_in_halves_is_whole_and_a_lone_half_is_replaced(masker):
    assert "".join(streamed(masker, ["Hi \ud83d", "\ude00 and \ud83d"])) == "Hi 😀 and \ufffd"
