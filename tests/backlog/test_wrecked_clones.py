"""A clone is used again, so nothing that one coder does to it may reach the next change or the user's files."""

from tests.backlog.conftest import ADDS_A_FILE, statuses

WRECKS = {
    "locks": "chmod 0 src/a src .git .",
    "links": "rm -rf .git src; ln -s $OUT/precious .git; ln -s $OUT/precious src; mkdir x; ln -s $OUT/precious x/.git",
    "index": "rm .git/index; mkfifo .git/index; mkdir .GIT; touch .GIT/config",
    "digs": "python -c \"import os\nfor _ in range(1500): os.mkdir('ddd'); os.chdir('ddd')\"",
    "forges": "cp -p src/a was; echo two > src/a; touch -r was src/a; git update-index --assume-unchanged src/a",
    "cache": "cd $XDG_CACHE_HOME; ln -s $OUT/precious pip; mkdir locked; touch locked/x; chmod 0 locked .",
}


async def test_whatever_a_coder_leaves_the_next_one_has_a_clean_clone(night):
    night.begin(**{"src/a": "one\n"})
    (precious := night.out / "precious").mkdir()
    (precious / "index").write_text("Mine.")
    night.list(*(name for wreck in WRECKS for name in (wreck, f"after-{wreck}")))
    cases = " ".join(f"{name}) {wreck}; exit 1;;" for name, wreck in WRECKS.items())
    clean = 'grep -q one src/a && [ -z "$(git status --porcelain --ignored; ls $XDG_CACHE_HOME; ls -d ddd x)" ]'
    night.plan(f"case $FELIX_CHANGE in {cases} esac; {clean} && {ADDS_A_FILE}", rounds=1)

    changes = await night.land()

    assert statuses(changes) == {name: ("landed" if "after" in name else "failed", 1) for name in changes}
    assert [(each.name, each.read_text()) for each in precious.iterdir()] == [("index", "Mine.")]
    assert night.leftovers() == sorted(night.outcome["refs"])
