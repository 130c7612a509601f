import json

import pytest

from agents_tool.demo.findings import MAX_FILES
from agents_tool.demo.review import review_file
from agents_tool.demo.survey import survey

VALUE = "q7Zx" + "91Lm" * 3


@pytest.fixture
def review(tmp_path):
    def review(name, content):
        (tmp_path / name).write_bytes(content.encode())
        return review_file(tmp_path, name)

    return review


def places(review):
    return sorted((finding["line"], finding["kind"]) for finding in review["findings"])


@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_python_findings_have_the_right_lines_however_the_file_was_saved(review, bom, newline):
    lines = ["# TODO: tidy", "try:", "    eval(x)", "except Exception:", "    pass", "def tangle(x):"]
    lines += [f"    if x == {number}: return" for number in range(60)]
    found = review("a.py", bom + newline.join(lines))
    assert places(found) == [(1, "todo"), (3, "risky"), (4, "swallowed"), (6, "complex"), (6, "long")]
    assert found["findings"][0]["snippet"] == "tangle"


def test_sound_code_has_no_findings(review):
    source = """
password = os.environ["PASSWORD"]
token = read_token(path)
token_file = "keys/worker1.token"
answer = ask("Password: ", default="none")
token_shape = r"ghp_[0-9a-z]{36}"
api_key = "${API_KEY_FROM_THE_VAULT}"
try:
    work()
except OSError:
    log.exception("failed")
"""
    assert places(review("a.py", source)) == []


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.py", 'db_password: str = "{}"'),
        ("a.json", '{{"apiKey": "{}"}}'),
        (".env", "AWS_SECRET_ACCESS_KEY={}"),
        ("a.yml", "url: postgres://app:{}@db/app"),
        ("a.txt", "sk-{}"),
        ("a.txt", "TODO replace ghp_{0}{0} soon"),
    ],
)
def test_a_secret_is_found_and_its_value_is_nowhere_in_the_result(review, name, line):
    found = review(name, line.format(VALUE))
    assert (1, "secret") in places(found)
    assert VALUE[:6] not in json.dumps(found)


def test_a_note_does_not_give_a_secret_away(review):
    found = review("a.py", 'password = "opensesame"\n# TODO: drop opensesame\n# FIXME the token is abracadabra\n')
    assert found["counts"] == {"secret": 1, "todo": 2}
    assert "opensesame" not in json.dumps(found)
    assert "abracadabra" not in json.dumps(found)


@pytest.mark.parametrize("piece", ["token", "eyJ-", "://a:", "TODO ", "(", "1+", 'secret="'])
def test_one_enormous_line_is_reviewed_like_any_other(review, piece):
    assert review("a.py", piece * (300_000 // len(piece)))["lines"] == 1


def test_a_flood_of_findings_is_counted_in_full_and_listed_in_part(review):
    found = review("a.txt", "TODO x\n" * 1_000)
    assert (found["counts"], len(found["findings"])) == ({"todo": 1_000}, 25)


def test_a_huge_folder_is_cut_short_and_keeps_its_top(tmp_path):
    (tmp_path / "deep").mkdir()
    for number in range(MAX_FILES):
        (tmp_path / "deep" / str(number)).touch()
    (tmp_path / "top.py").touch()
    found = survey(tmp_path, tmp_path / "home")
    assert (len(found.files), found.cut_short, "top.py" in found.files) == (MAX_FILES, True, True)
