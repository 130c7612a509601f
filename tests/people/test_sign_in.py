"""JWTs and the code flow, against a real provider."""

import asyncio
import base64
import hmac
import json
import re
import time
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl, urlsplit

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from playwright.async_api import expect

from felix_agents import Refused
from felix_gateway.oidc import provider as providers
from felix_gateway.oidc.settings import OidcSettings
from felix_gateway.rates import TenantRates
from tests.people.team import following
from tests.services.desk import refusal
from tests.support.oidc import AUDIENCE, OidcProvider
from tests.support.stack import AGENTS_TOOL


def account(team, sub, name, *roles):
    team.provider.accounts[sub] = {"preferred_username": name, "roles": roles, "tenant": team.tenant}
    team.provider.restart()


def forged(header, token, secret=None):
    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    signed = f"{part(json.dumps(jwt.get_unverified_header(token) | header).encode())}.{token.split('.')[1]}"
    return f"{signed}.{part(hmac.digest(secret, signed.encode(), 'sha256')) if secret else ''}"


async def at_the_provider(url, login):
    """Gives the address at which a browser would leave the gateway."""
    async with httpx2.AsyncClient(trust_env=False) as browser:
        while "/felix-login" not in url and "#" not in url:
            is_form = "/interaction/" in url
            answer = await (browser.post(url, data={"login": login}) if is_form else browser.get(url))
            url = str(answer.url.join(answer.headers["location"]))
    return url


@asynccontextmanager
async def logging_in(team, laptop):
    """Gives the process, and the address that it has printed."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*AGENTS_TOOL, "login", team.desk.url, "--json", env=laptop, **pipes)
    try:
        while not (found := re.search(r"http://\S+", line := (await process.stderr.readline()).decode())):
            assert line, await process.stdout.read()
        yield process, found[0]
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def test_a_jwt_acts_in_its_tenant_under_its_name_and_role(team):
    team.provider.add_machine("nightly", roles=["operator"], tenant=team.tenant)
    team.provider.restart()
    token, put = team.provider.access_token("nightly"), {"key": "a", "value": "1"}

    assert (await team.desk.request("POST", "/api/v1/runs/review/board_put", put, token)).is_success
    assert refusal(await team.desk.request("GET", "/api/v1/users", token=token)) == (403, "denied")
    assert [each["by"] for each in await team.records("board_put")] == ["nightly"]
    assert await team.audit() == [("nightly", "user_sign_in"), ("nightly", "user_list refused")]


async def test_a_bad_jwt_is_a_401_even_beside_a_good_key(team):
    provider, key = team.provider, await team.desk.key()
    provider.add_machine("short", roles=["admin"], tenant=team.tenant)
    provider.token_life_s = 1
    provider.restart()
    expiring = provider.access_token("short")
    provider.token_life_s = 600
    provider.restart()
    good = provider.access_token("short")
    public = (
        next(iter(provider.keys.values())).public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    strangers = OidcProvider()
    strangers.issuer, strangers.keys = provider.issuer, {next(iter(provider.keys)): next(iter(strangers.keys.values()))}
    head, _, signature = team.jwt("eve", "viewer").split(".")
    await asyncio.sleep(jwt.decode(expiring, options={"verify_signature": False})["exp"] - time.time())

    for token, reason in [
        (expiring, "has expired"),
        (provider.access_token("short", audience="https://another.example.org/"), "its audience is not"),
        (team.jwt("eve", "admin", aud="felix"), "its audience is not"),
        (forged({"alg": "none"}, good), "not signed"),
        (forged({"alg": "None"}, good), "not signed"),
        (forged({"alg": "HS256"}, good, public), "not signed"),
        (forged({"alg": "ES256"}, good, b"x"), "no key"),
        (forged({"alg": ["RS256"], "kid": {}}, good), "malformed"),
        (forged({}, good), "no key"),
        (strangers.signed(roles=["admin"], tenant=team.tenant), "no key"),
        (f"{head}.{good.split('.')[1]}.{signature}", "no key"),
        (team.jwt("eve", "admin", iss=provider.issuer + "/"), "issuer"),
        (team.jwt("eve", "admin", exp=None), "no exp claim"),
        (team.jwt("eve", "admin", exp="soon"), "malformed"),
        (team.jwt("", "admin"), "no sub claim"),
        (team.jwt("eve", "admin", nbf=time.time() + 600), "not valid yet"),
        ("eyJ9.e30.", "malformed"),
    ]:
        for beside in ({}, {"x-api-key": key}):
            answer = await team.desk.request("GET", "/api/v1/services", token=token, headers=beside)
            assert answer.status_code == 401 and reason in answer.json()["error"]["message"], (reason, answer.text)
            assert answer.headers["www-authenticate"].startswith("Bearer")
    assert (await team.desk.request("GET", "/api/v1/services", token=good)).is_success


async def test_a_good_jwt_with_no_role_or_no_tenant_gets_nowhere(team):
    for claims in ({"roles": ["guest"]}, {"roles": None}, {"tenant": None}, {"tenant": "A.>"}, {"tenant": ["a", "b"]}):
        assert refusal(await team.desk.request("GET", "/v1/models", token=team.jwt("x", "admin", **claims)))[0] == 403


async def test_whoever_has_no_role_is_told_what_the_provider_sent(team):
    for roles, told in ((["guest"], "'roles' has guest"), (None, "sent no claim 'roles'")):
        assert told in (await team.desk.request("GET", "/v1/models", token=team.jwt("x", "", roles=roles))).text


@pytest.mark.slow
async def test_a_rotated_key_is_taken_at_once_and_the_withdrawn_one_is_not(team):
    provider = team.provider
    provider.add_machine("app", roles=["caller"], tenant=team.tenant)
    provider.restart()

    async def status(token):
        return (await team.desk.request("GET", "/v1/models", token=token)).status_code

    before = provider.access_token("app")
    assert await status(before) == 200
    provider.keys = {}
    provider.add_key()
    provider.restart()

    assert (await status(provider.access_token("app")), await status(before)) == (200, 401)
    fetches, unknown = provider.requests_to("/jwks"), [forged({"kid": str(n)}, before, b"x") for n in range(30)]
    assert set(await asyncio.gather(*map(status, unknown))) == {401}
    assert provider.requests_to("/jwks") - fetches < 10


async def test_keys_are_fetched_again_in_time_and_serve_a_while_without_the_provider(monkeypatch):
    monkeypatch.setattr(providers, "_KEYS_S", 0)
    monkeypatch.setattr(providers, "_PAUSE_S", 0)
    with OidcProvider() as real:
        gateway = providers.Provider(OidcSettings(issuer=real.issuer, audience=AUDIENCE))
        await gateway.bearer_claims(withdrawn := real.signed())
        real.keys = {}
        real.add_key()
        real.restart()
        with pytest.raises(Refused, match="no key"):
            await gateway.bearer_claims(withdrawn)

    assert await gateway.bearer_claims(real.signed())
    monkeypatch.setattr(providers, "_STALE_KEYS_S", 0)
    with pytest.raises(providers.Unavailable, match="cannot be fetched"):
        await gateway.bearer_claims(real.signed())


async def test_nobody_gets_anothers_name_by_taking_it_at_the_provider(team):
    await team.user("alice")
    put = {"key": "a", "value": "1"}

    for number, (sub, name) in enumerate([("1", "Alice"), ("2", "alice@example.org"), ("1", "root")]):
        token = team.jwt(sub, "operator", preferred_username=name)
        await team.desk.request("POST", "/api/v1/runs/review/board_put", put | {"key": str(number)}, token)

    assert [each["by"] for each in await team.records("board_put")] == ["alice-2", "alice-3", "alice-2"]


async def test_a_revoked_users_jwts_are_refused_until_they_are_added_again(team):
    token = team.jwt("7", "viewer", preferred_username="vera")
    async with following(team.desk.url, token, "review") as last_frame:
        await team.owner.user_revoke("vera")
        assert "revoked" in (await last_frame())["message"]

    assert refusal(await team.desk.request("GET", "/api/v1/runs", token=token)) == (401, "denied")
    await team.user("vera", "viewer")
    assert (await team.desk.request("GET", "/api/v1/runs", token=token)).is_success


@pytest.mark.slow
async def test_a_person_signs_in_with_a_browser_approves_and_signs_out(team, page_for, tmp_path):
    account(team, "u-1", "Alice", "operator")
    _, runtime = await team.agent("clerk")
    asked = await runtime.approval_ask("once", '{"order": 7}', tool="refund")
    page = await page_for(f"{team.desk.url}/#run=review&view=needs", viewport={"width": 1280, "height": 800})

    await page.get_by_role("button", name="Sign in").click()
    await page.get_by_label("Login").fill("u-1")
    await page.get_by_role("button", name="Continue").click()
    await page.get_by_role("button", name="Approve").first.click()

    assert (await runtime.approval_get(asked.id, 60)).decided_by == "alice"
    await expect(page.locator("#user")).to_contain_text("alice")
    assert not re.search("code=|token=|state=", page.url) and "run=review" in page.url
    [session] = await team.owner.token_list()
    assert (session["kind"], session["user"], session["scopes"]) == (
        "login",
        "alice",
        ["openid", "profile", "orders:read"],
    )
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_role("heading", name="Sign in to Felix")).to_be_visible()
    assert (await team.owner.token_list())[0]["revoked"]


async def test_a_page_takes_no_code_that_it_did_not_ask_for(team, page_for):
    account(team, "u-2", "mallory", "admin")
    begun = (await team.desk.request("POST", "/auth/begin", {})).json()

    page = await page_for(await at_the_provider(begun["url"], "u-2"))

    await expect(page.get_by_text("This sign-in was not begun in this tab.")).to_be_visible()
    assert await team.owner.token_list() == [] and "code=" not in page.url


async def test_a_code_is_good_once_and_only_with_its_verifier_and_nonce(team):
    account(team, "u-3", "carol", "viewer")
    account(team, "u-4", "guest")

    async def proof(login):
        begun = (await team.desk.request("POST", "/auth/begin", {})).json()
        assert dict(parse_qsl(urlsplit(begun["url"]).query))["code_challenge_method"] == "S256"
        code = dict(parse_qsl(urlsplit(await at_the_provider(begun["url"], login)).fragment))["code"]
        return {"code": code, "verifier": begun["verifier"], "nonce": begun["nonce"]}

    async def status(body):
        return (await team.desk.request("POST", "/auth/token", body)).status_code

    assert [await status(await proof("u-3") | wrong) for wrong in ({"verifier": "v" * 64}, {"nonce": "n"})] == [
        401,
        401,
    ]
    assert [await status(good := await proof("u-3")), await status(good)] == [200, 401]
    assert [await status(await proof("u-4")), await status([])] == [403, 400]


@pytest.mark.slow
async def test_login_signs_a_terminal_in_through_a_browser(team, page_for):
    account(team, "u-5", "dora", "operator", "viewer")
    laptop = team.laptop("dora")

    async with logging_in(team, laptop) as (process, address):
        page = await page_for(address)
        await page.route("**/favicon.ico", lambda route: route.fulfill(status=204))
        await page.get_by_label("Login").fill("u-5")
        await page.get_by_role("button", name="Continue").click()
        await expect(page.get_by_text("You can close this tab")).to_be_visible()
        signed_in = json.loads(await process.stdout.read())

    assert (signed_in["user"], signed_in["role"], signed_in["tenant"]) == ("dora", "operator", team.tenant)
    await team.tool(laptop, "board", "put", "review", "plan", "Hers.")
    assert [each["by"] for each in await team.records("board_put")] == ["dora"]
    assert await team.tool(laptop, "logout") == {"signed_out": True}
    assert [each["revoked"] for each in await team.owner.token_list()] == [True]


@pytest.mark.parametrize(("login", "outcome"), [("u-6", '"user": "erin"'), ("", "did not sign you in: access_denied")])
async def test_login_takes_the_pasted_address_of_a_browser_on_another_machine(team, login, outcome):
    account(team, "u-6", "erin", "viewer")

    async with logging_in(team, team.laptop("erin")) as (process, address):
        last = await at_the_provider(address, login)
        async with httpx2.AsyncClient(trust_env=False) as stranger:
            assert (await stranger.get(last.replace("state=", "state=x"))).status_code == 400
        process.stdin.write(f"{last}\n".encode())

        assert outcome in (await process.stdout.read()).decode()


@pytest.mark.parametrize(
    ("settings", "claims", "expected"),
    [
        ({}, {"roles": "viewer", "scope": "a b"}, ("default", "viewer", ["a", "b"], "s")),
        (
            {"role_claim": "realm_access.roles"},
            {"realm_access": {"roles": ["x", "admin"]}},
            ("default", "admin", [], "s"),
        ),
        (
            {
                "role_claim": "https://a.org/groups",
                "roles": "SRE team = Admin, staff=viewer,",
                "tenant_claim": "org.id",
            },
            {"https://a.org/groups": ["staff", "SRE team", "operator"], "org": {"id": "acme"}, "email": "e@a.org"},
            ("acme", "admin", [], "e@a.org"),
        ),
        (
            {"roles": "*=caller", "scope_claim": "can"},
            {"roles": ["admin"], "can": ["a"]},
            ("default", "caller", ["a"], "sub-s"),
        ),
    ],
)
def test_claims_map_to_a_tenant_a_role_and_scopes(settings, claims, expected):
    person = OidcSettings(issuer="https://a.org", **settings).person({"sub": "s"} | claims)

    assert (person.tenant, person.role, person.scopes, person.name) == expected


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"AUDIENCE": "a"}, "not FELIX_OIDC_ISSUER"),
        ({"ISSUER": "https://a.org"}, "needs FELIX_OIDC_AUDIENCE"),
        ({"ISSUER": "http://a.org", "AUDIENCE": "a"}, "FELIX_OIDC_ISSUER: it must be an https"),
        ({"ISSUER": "https://a.org", "AUDIENCE": "a", "ROLES": "staff=boss"}, "FELIX_OIDC_ROLES: 'staff=boss'"),
        ({"ISSUER": "https://a.org", "CLIENT_ID": "a", "SESSION": "long"}, "FELIX_OIDC_SESSION"),
    ],
)
def test_half_a_providers_settings_stop_the_start(monkeypatch, given, named):
    for name, value in given.items():
        monkeypatch.setenv(f"FELIX_OIDC_{name}", value)

    with pytest.raises(Refused, match=named):
        OidcSettings.read()


@pytest.mark.parametrize("setting", ["fast", "-1", "10/s", "a.b=5", "=5"])
def test_a_rate_that_cannot_be_read_stops_the_start(setting):
    with pytest.raises(Refused, match="FELIX_TENANT_RATE"):
        TenantRates(setting)
