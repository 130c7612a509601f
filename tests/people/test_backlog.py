"""A backlog trusts only its runner's own word, which a person's runner gives under their name."""

from playwright.async_api import expect

from agents_tool.viewing import viewer_url
from felix_agents import connect_admin
from tests.backlog.conftest import night, statuses  # noqa: F401
from tests.viewer.pages import LAPTOP


async def test_one_person_resumes_the_backlog_that_another_began(night, stack, monkeypatch, page_for):  # noqa: F811
    async with connect_admin(stack.home.admin_token("night-shift")) as owner:
        tokens = [(await owner.user_add(name, "operator"))["token"] for name in ("alice", "bob")]
    night.plan('echo "$FELIX_CHANGE" | tee -a "$OUT/coded" > "$FELIX_CHANGE.txt"')

    for token, changes in zip(tokens, (["a"], ["a", "b"]), strict=True):
        monkeypatch.setenv("FELIX_TOKEN", token)
        night.list(*changes)
        assert set(statuses(await night.land()).values()) == {("landed", 1)}

    assert night.trailers() == night.said("coded").split() == ["a", "b"]
    page = await page_for(f"{viewer_url(tokens[1])}&run={night.run}&view=changes", viewport=LAPTOP)
    for title in ("Make a", "Make b"):
        await expect(page.get_by_text(title, exact=True).first).to_be_visible()
