"""A bundle reaches a backlog, and the viewer shows what the guards did."""

import pytest
from playwright.async_api import expect

from agents_tool.viewing import viewer_url
from felix_agents import Refused
from tests.backlog.conftest import night, statuses  # noqa: F401
from tests.policy.tenant import CARD, FETCH, SEND, calling
from tests.viewer.conftest import browser, page_for  # noqa: F401
from tests.viewer.pages import LAPTOP


async def test_a_backlogs_command_works_under_rules_for_tools_only_if_it_is_named(tenant, night, monkeypatch):  # noqa: F811
    monkeypatch.setenv("FELIX_TOKEN", tenant.token)
    night.plan()
    night.list("a")
    await tenant.push(1, deny=["send"])

    with pytest.raises(Refused) as refused:
        await night.land()
    await tenant.push(2, deny=["send"], ungoverned=["coder"])

    assert refused.value.code == "policy_refused" and "coder" in refused.value.message
    assert statuses(await night.land()) == {"a": ("landed", 1)}


@pytest.mark.slow
async def test_a_conversation_shows_each_mask_mark_and_block(tenant, page_for):  # noqa: F811
    rules = {"sources": ["fetch"], "deny": ["send"]}
    tenant.swarm(guardrails=[{"pii": "card", "action": "mask"}], after_untrusted=rules)
    tenant.respond = calling(FETCH, SEND)
    await tenant.go(f"Charge {CARD}")

    address = viewer_url(await tenant.call("operator_token", tenant.run))
    page = await page_for(f"{address}&conversation=answer", viewport=LAPTOP)

    for words in ("masked", "untrusted", "send is denied"):
        await expect(page.get_by_text(words).first).to_be_visible()
