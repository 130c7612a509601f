"""Every route of the gateway, with every kind of credential. A route with no row in `ROWS` fails."""

import json
import re
import socket
import time
from contextlib import AsyncExitStack, nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import websockets
from starlette.routing import WebSocketRoute

from felix_agents import connect
from felix_gateway import app as gateway
from felix_gateway.api.app import create_api
from felix_gateway.api_mount import ApiMount
from felix_gateway.backend import Backend
from felix_gateway.rates import TenantRates
from tests.people.team import Team
from tests.services.desk import Desk, unique

ADMINS = {"owner", "admin token", "admin", "admin's JWT"}
OPERATORS = ADMINS | {"operator", "operator's JWT"}
PEOPLE = OPERATORS | {"viewer", "viewer's JWT"}
APPS = {"key", "caller's JWT"}
RUN_OPERATORS = OPERATORS | {"operator's token for the run"}
RUN_READERS = PEOPLE | {"operator's token for the run", "viewer's token for the run"}
MEMBERS = RUN_OPERATORS | {"worker"}
IN_THE_RUN = RUN_READERS | {"worker"}
AGENTS = {"worker", "operator's token for the run", "viewer's token for the run"}
STRANGERS = {f"another tenant's {kind}" for kind in ("admin", "JWT", "key", "worker")} | {"another run's worker"}
"""Good credentials. Whatever they are answered, they learn nothing and change nothing."""
BAD = {"none", "junk", "expired JWT", "expired token", "revoked user", "revoked key", "JWT with no role", "views"}
ANYBODY = IN_THE_RUN | APPS | STRANGERS | BAD | {"runtime", "invite"}
OWN_THREAD = {"key"}


def rows(allowed, method, prefix, *paths):
    return {f"{each} {prefix}{path}": allowed for each in method.split() for path in paths}


def methods(allowed, names):
    return rows(allowed, "POST", "/api/v1/runs/{run}/", *names.split())


SERVICE, THREAD, A2A = "/api/v1/services/{service}", "/api/v1/threads/{run}", "/a2a/{service}"
PUSH = "/tasks/{id}/pushNotificationConfigs"
ROWS = {
    **rows(ANYBODY, "GET", "", "/", "/healthz", "/metrics", "/openapi.json", "/auth/callback"),
    **rows(ANYBODY, "POST", "/auth/", "begin", "token"),
    "POST /join": {"invite"},
    "ANY /mcp": AGENTS | APPS,
    "ANY /proxy/{path:path}": {"worker", "invite"},
    "WS /ws": RUN_READERS,
    "ANY /api/v1/plugins/{path:path}": OPERATORS | APPS,
    **rows(OPERATORS | APPS, "POST", "", "/v1/chat/completions", "/v1/responses", f"{SERVICE}/turns"),
    **rows(PEOPLE | APPS, "GET", "", "/v1/models", "/v1/models/{model}", "/api/v1/services", f"{SERVICE}/threads"),
    **rows(PEOPLE | OWN_THREAD, "GET", THREAD, "", "/turns/{turn}", "/turns/{turn}/events"),
    "GET /v1/responses/{response_id}": PEOPLE | OWN_THREAD,
    **rows(OPERATORS | OWN_THREAD, "POST", "", "/v1/responses/{response_id}/cancel", THREAD + "/turns/{turn}/cancel"),
    f"DELETE {THREAD}": OPERATORS | OWN_THREAD,
    **rows(PEOPLE, "GET", "", SERVICE),
    **rows(PEOPLE, "GET", "/api/v1/", "runs", "schedules", "approvals", "memory", "evals", "evals/{eval_id}"),
    **rows(PEOPLE, "GET", "/api/v1/", "datasets", "datasets/{dataset}", "tokens", "keys"),
    **rows(OPERATORS, "POST", f"{SERVICE}/", "promote", "rollback", "pause", "resume"),
    **rows(OPERATORS, "POST", SERVICE + "/schedules/{name}/", "run", "pause", "resume"),
    **rows(OPERATORS, "PUT POST DELETE", "/api/v1/", "datasets/{dataset}"),
    "DELETE /api/v1/evals/{eval_id}": OPERATORS,
    **rows(ADMINS, "POST", "/api/v1/", "keys", "users"),
    **rows(ADMINS, "DELETE", "/api/v1/", "services/{service}", "keys/{name}", "users/{name}", "tokens/{token_id}"),
    **rows(ADMINS, "GET", "/api/v1/", "audit", "users"),
    "GET /api/v1/memory/{space}": PEOPLE | APPS | {"operator's token for the run"},
    **rows(RUN_OPERATORS, "POST DELETE", "/api/v1/", "memory/{space}"),
    **methods(AGENTS, "heartbeat leave"),
    **methods(IN_THE_RUN, "agent_list all_tasks approval_list board_get board_list budget_list lease_check lease_list"),
    **methods(IN_THE_RUN, "lease_release message_mark_read message_read run_show task_list task_wait"),
    **methods(IN_THE_RUN | {"runtime"}, "approval_get artifact_get budget_get status"),
    **methods(RUN_READERS, "grant_list log"),
    **methods(MEMBERS, "board_delete board_put lease_take message_ask message_send task_claim task_claim_many"),
    **methods(MEMBERS, "task_claim_or_why"),
    **methods({"worker"}, "task_complete task_complete_many task_extend task_fail task_release"),
    **methods(MEMBERS | {"runtime"}, "artifact_put"),
    **methods({"runtime"}, "approval_ask model_call_log spend_hold spend_reserve spend_settle"),
    **methods({"runtime"}, "task_steps tool_call_log"),
    **methods(RUN_OPERATORS, "agent_add agent_revoke agent_rotate approval_decide budget_set grant_add grant_remove"),
    **methods(RUN_OPERATORS, "invite_add invite_list invite_revoke lease_break memory_forget memory_recall"),
    **methods(RUN_OPERATORS, "memory_remember run_end task_cancel task_post task_redo task_requeue task_update"),
    **methods(PEOPLE, "operator_token run_verify run_views"),
    **methods(OPERATORS, "notify_list run_create run_delete run_fork run_rebuild"),
    **methods(ADMINS, "memory_attach memory_detach"),
    "GET " + A2A + "/.well-known/agent-card.json": PEOPLE | APPS | {"none"},
    **rows(OPERATORS | APPS, "POST", A2A, "", "/", "/message:send", "/message:stream"),
    **rows(OWN_THREAD, "POST", A2A, "/tasks/{id}:cancel", "/tasks/{id}:subscribe"),
    **rows(OWN_THREAD, "GET", A2A, "/tasks/{id}", "/tasks/{id}:subscribe"),
    **rows(PEOPLE | APPS, "GET", A2A, "/tasks", "/extendedAgentCard"),
    **rows(PEOPLE | APPS, "GET POST", A2A, PUSH),
    **rows(PEOPLE | APPS, "GET DELETE", A2A, PUSH + "/{push_id}"),
}
"""Who is let through."""

SECRET = "ourtenantsown"
"""In all that the tenant stores."""
MESSAGE = {"message": {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": "Hi."}]}}
CHAT = {"model": "desk", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
ARGUMENTS = {
    **dict.fromkeys(("name", "invite", "task", "tool", "model", "id"), "nobody"),
    **dict.fromkeys(("text", "value", "body", "question", "answer", "feedback", "query", "prompt", "response"), "x"),
    **dict.fromkeys(("arguments", "result"), "x"),
    **dict.fromkeys(("approval", "fence", "reservation", "limit", "at"), 1),
    "role": "viewer",
    "key": "shared/a",
    "version": 0,
    "action": "log.read",
    "to": "operator",
    "space": "notes",
    "ref": "0" * 64,
    "paths": ["a"],
    "keys": ["a"],
    "reservations": [],
    "tasks": [{"title": "A"}],
    "results": [["nobody", "x"]],
    "cases": [{"id": "a", "input": "x"}],
}
BODIES = {
    "/join": {"slot": "s" * 16},
    "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
    "/proxy/{path:path}": CHAT,
    "/v1/chat/completions": CHAT,
    "/v1/responses": {"model": "desk", "input": "Hi."},
    f"{SERVICE}/turns": {"input": "Hi."},
    **{path: {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": MESSAGE} for path in (A2A, f"{A2A}/")},
    **dict.fromkeys((f"{A2A}/message:send", f"{A2A}/message:stream"), MESSAGE),
    "/api/v1/runs/{run}/message_ask": {"to": "operator", "body": "x", "wait_s": 0},
    "/api/v1/runs/{run}/budget_set": {"microusd": 5},
    "/api/v1/runs/{run}/task_wait": {"wait_s": 0},
}
WILDCARDS = {"/proxy/": "anthropic/v1/messages", "/api/v1/plugins/": "door/open"}


async def served_routes(stack):
    """Of the very app that the gateway serves."""
    revoked = SimpleNamespace(has=lambda *_: False, watching=lambda *_: nullcontext())
    backend, running = Backend(stack.home.keys(), stack.running.nats_url, revoked, TenantRates(), None), stack.running
    terms = {"http_url": running.http_url, "tls": (None, None), "prices_file": stack.home.prices_file}
    with socket.create_server(("127.0.0.1", 0)) as listener, mock.patch.object(gateway, "Revoking") as wrapper:
        async with gateway.open_gateway(backend, listener, healthy=bool, firings=None, **terms):
            [app] = wrapper.call_args.args
    return {*listed(app.routes), *listed(create_api(backend).routes)}


def listed(routes):
    for route in routes:
        if included := getattr(route, "original_router", None):
            yield from listed(included.routes)
        elif isinstance(route, WebSocketRoute):
            yield f"WS {route.path}"
        elif not isinstance(route.endpoint, ApiMount):
            yield from (f"{method} {route.path}" for method in route.methods or ["ANY"] if method != "HEAD")


class World(AsyncExitStack):
    """A tenant with one of everything, and credentials of every kind."""

    async def build(self, stack, provider, folder):
        self.desk, self.their_desk = [self.enter_context(Desk.on(stack, folder)) for _ in "ab"]
        self.team = team = await self.enter_async_context(Team(self.desk, provider))
        self.theirs = theirs = await self.enter_async_context(Team(self.their_desk, provider))
        self.http = await self.enter_async_context(self.desk.http())
        del self.http.headers["authorization"]
        self.lasting = {
            "none": None,
            "junk": "junk",
            "owner": self.desk.token,
            **{role: await team.user(f"{role}-1", role) for role in ("admin", "operator", "viewer")},
            **{f"{role}'s JWT": team.jwt(role, role) for role in ("admin", "operator", "viewer", "caller")},
            "admin token": (await team.owner.token_create())["token"],
            "key": await self.desk.key(f"{SECRET}-key"),
            "expired JWT": team.jwt("admin", "admin", exp=time.time() - 1),
            "JWT with no role": team.jwt("guest", "guest"),
            "expired token": stack.home.admin_token(team.tenant, -10),
            "revoked user": await team.user("gone", "admin"),
            "revoked key": await self.desk.key("gone"),
            "views": (await team.owner.run_views("review"))["token"],
            "another run's worker": (await team.operator.agent_add("w1", "worker"))["token"],
            "another tenant's admin": await theirs.user("admin-1", "admin"),
            "another tenant's JWT": theirs.jwt("admin", "admin"),
            "another tenant's key": await self.their_desk.key(),
            "another tenant's worker": (await theirs.operator.agent_add("w1", "worker"))["token"],
        }
        await team.owner.user_revoke("gone")
        await team.owner.key_revoke("gone")
        self.people = [await team.admin(self.lasting[role]) for role in ("operator", "viewer")]
        self.schemas = (await self.http.get("/openapi.json")).json()
        await self.mend()
        await self.desk.runner()

    async def mend(self):
        """Puts back whatever a row has deleted or paused."""
        owner = self.team.owner
        if not await owner.service_list():
            schedules = [{"name": "nightly", "cron": "0 0 1 1 *"}]
            await self.desk.deploy_function(name="desk", goal=SECRET, schedules=schedules)
        await owner.service_resume("desk")
        await owner.memory_add("notes", SECRET)
        await owner.dataset_put("cases", [{"id": "a", "input": SECRET}])

    async def stage(self, path, parts):
        """Fresh things for one row: what its path names, and the credentials."""
        owner, run = self.team.owner, unique("run")
        await owner.run_create(run, goal=SECRET)
        await owner.memory_attach(run, "notes")
        operator = await parts.enter_async_context(connect(await owner.operator_token(run), join=False))
        worker = await operator.agent_add("w1", "worker")
        tokens = self.lasting | {"worker": worker["token"], "runtime": worker["runtime_token"]}
        tokens |= {"invite": (await operator.invite_add("worker"))["token"]}
        for role, person in zip(("operator", "viewer"), self.people, strict=True):
            tokens[f"{role}'s token for the run"] = await person.operator_token(run)
        if re.search("task_(complete|extend|fail|release|steps)", path):
            await operator.task_post([{"id": "nobody", "title": "Held by the worker"}])
            await self.desk.request("POST", f"/api/v1/runs/{run}/task_claim", {"wait_s": 60}, tokens["worker"])
        names = {"run": run, "service": "desk", "model": "desk", "turn": 1, "space": "notes", "name": "nightly"}
        names |= {"dataset": "cases", "eval_id": "none", "push_id": "p"}
        if re.search(r"threads/|{response_id}|{id}", path):
            thread = (await self.desk.turn("desk", SECRET, tokens["key"], thread=run))["run"]
            names |= {"run": thread, "response_id": f"resp_{thread[4:]}_1", "id": f"{thread}-1"}
        if path.startswith(("/api/v1/keys/", "/api/v1/users/", "/api/v1/tokens/")):
            made = await owner.user_add(unique("user"), "viewer")
            await owner.key_create(made["name"])
            names |= {"name": made["name"], "token_id": made["token_id"]}
        return names, tokens, operator

    def body(self, method, path):
        described = self.schemas["paths"].get(path, {}).get(method.lower(), {}).get("requestBody")
        if path in BODIES or not described:
            return BODIES.get(path, {} if method == "POST" else None)
        [model] = re.findall(r'/schemas/(\w+)"', json.dumps(described))
        return {name: ARGUMENTS[name] for name in self.schemas["components"]["schemas"][model].get("required", ())}

    async def send(self, method, path, names, token):
        """The status and the text."""
        if method == "WS":
            async with websockets.connect(self.desk.url.replace("http", "ws") + path, proxy=None) as client:
                await client.send(json.dumps({"op": "subscribe", "token": token, "run": names["run"]}))
                text = await client.recv()
            return {"denied": 403, "not_found": 404, None: 200}[json.loads(text).get("code")], text
        prefix, wildcard, _ = path.partition("{path:path}")
        url, method = prefix + WILDCARDS[prefix] if wildcard else path.format(**names), method.replace("ANY", "POST")
        headers = {"accept": "application/json, text/event-stream", "a2a-version": "1.0"}
        headers |= {"authorization": f"Bearer {token}"} if token else {}
        query = {"q": SECRET[::-1], "id": "none"} if "{space}" in path else {}
        answer = await self.http.request(method, url, json=self.body(method, path), headers=headers, params=query)
        return answer.status_code, answer.text

    async def footprint(self, operator):
        """All that was done in the tenant and in the row's run, but for refusals."""
        records = [each async for each in operator.log() if each["kind"] not in ("refused", "agent_added")]
        trail = [each for each in await self.team.owner.audit_list(limit=500) if "refused" not in each]
        changes = [each["offset"] for each in trail if each["action"] != "user_sign_in"][:1]
        turns = [each["run"] for each in await self.team.owner.thread_list("desk")]
        return [each for each in records if not each["kind"].startswith("agent_")], changes, sorted(turns)


async def test_every_route_has_a_row(stack):
    assert await served_routes(stack) == ROWS.keys()


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_every_route_lets_through_those_of_its_row_and_no_others(stack, provider, tmp_path):
    wrong = []
    async with World() as world:
        await world.build(stack, provider, tmp_path)
        for row, allowed in ROWS.items():
            method, path = row.split()
            async with AsyncExitStack() as parts:
                names, tokens, operator = await world.stage(path, parts)
                assert tokens.keys() == ANYBODY
                before, is_thread = await world.footprint(operator), names["run"].startswith("thr_")
                for kind in sorted(ANYBODY - allowed):
                    status, text = await world.send(method, path, names, tokens[kind])
                    # To a caller, another's thread is as one that does not exist.
                    expected = (
                        (401, 403, 404) if kind in APPS | PEOPLE and "key" in allowed and is_thread else (401, 403)
                    )
                    if SECRET in text or status >= 500 or (kind not in STRANGERS and status not in expected):
                        wrong.append(f"{row} let {kind} through: {status} {text[:150]}")
                if await world.footprint(operator) != before:
                    wrong.append(f"{row} let somebody change something")
                for number, kind in enumerate(sorted(allowed)):
                    status, text = await world.send(method, path, names, tokens[kind])
                    is_hidden = status == 404 and is_thread and (method != "DELETE" or not number)
                    if (status in (401, 403, 500) or is_hidden) and path != "/auth/token":
                        wrong.append(f"{row} turned {kind} away: {status} {text[:150]}")
            if not path.startswith("/api/v1/runs/"):
                await world.mend()

    assert wrong == [], "\n".join(wrong)
