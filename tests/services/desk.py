"""A tenant with services: its runners as real processes, a scripted model API, and HTTP calls to its gateway."""

import asyncio
import json
import secrets
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, asynccontextmanager, suppress

import httpx2 as httpx
import openai
import yaml

from agents_run.services import deploying
from felix_agents import connect, connect_admin
from felix_broker.wire.tokens import read_token
from tests.support.provider import Hold, Provider, Reply
from tests.support.run import eventually

AGENTS_RUN = (sys.executable, "-m", "agents_run")
MODEL = {"model": "openai:scripted", "api": "chat"}
PRICES = {"openai:scripted": {"input": 1, "output": 1}}
"""A token costs a millionth of a dollar."""
ECHO = "def work(claim):\n    return claim.body\n"


def unique(stem):
    return f"{stem}-{secrets.token_hex(3)}"


def user(text):
    return {"role": "user", "content": text}


def asked(request):
    """The input of the turn for which the model is called."""
    return request.texts[-1].split("\n\n", 1)[1]


def parrot(request):
    return Reply(f"You said: {asked(request)}", word_by_word=True)


class Runner:
    def __init__(self, desk, *arguments, env=None):
        self._stderr = desk.folder / f"{unique('runner')}.stderr"
        with self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                [*AGENTS_RUN, "serve", *map(str, arguments), "--json"],
                env=desk.env | (env or {}),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )

    @property
    def stderr(self):
        return self._stderr.read_text()

    async def ready(self):
        line = await asyncio.to_thread(self.process.stdout.readline)
        assert "http_url" in line, line + self.stderr
        self.announced = json.loads(line)
        return self

    async def stop(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return await asyncio.to_thread(self.process.wait)

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


class Desk:
    """`respond` is the model's script, which a test may replace."""

    def __init__(self, token, http_url, folder, env):
        self.token, self.url, self.folder, self.respond = token, http_url, folder, parrot
        self._parts, self._releases = ExitStack(), []
        self.provider = self._parts.enter_context(Provider(lambda request: self.respond(request)))
        models = {"OPENAI_BASE_URL": f"{self.provider.url}/v1", "OPENAI_API_KEY": "scripted-key-0123456789"}
        self.env = env | models | {"FELIX_TOKEN": token}

    @classmethod
    def on(cls, stack, folder):
        return cls(stack.home.admin_token(unique("tenant")), stack.running.http_url, folder, stack.env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reset()
        self._parts.close()

    def reset(self):
        while self._releases:
            self._releases.pop().set()
        self.respond = parrot
        self.provider.requests.clear()

    def hold(self, text="one two three four five six seven eight", after=4):
        """The next call stops partway through its reply, until the hold's `event` is set."""
        held, before, first = Hold(Reply(text, word_by_word=True), threading.Event(), after=after), self.respond, [1]
        self._releases.append(held.event)
        self.respond = lambda request: held if first and first.pop() else before(request)
        return held

    @property
    def tenant(self):
        return read_token(self.token).tenant

    def admin(self):
        return connect_admin(self.token)

    async def call(self, method, *arguments, **options):
        """One method of the admin's."""
        async with self.admin() as admin:
            return await getattr(admin, method)(*arguments, **options)

    def write(self, name, files=None, **manifest):
        (folder := self.folder / name).mkdir(exist_ok=True)
        for path, text in (files or {}).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        (file := folder / f"{name}.yaml").write_text(yaml.safe_dump({"version": 2} | manifest, sort_keys=False))
        return file

    async def deploy(self, name=None, files=None, canary=None, **manifest):
        name = name or unique("service")
        prepared = deploying.prepare(self.write(name, files, **manifest))
        async with self.admin() as admin:
            await deploying.deploy(admin, prepared, canary=canary)
        return name

    async def deploy_function(self, source=ECHO, name=None, **manifest):
        return await self.deploy(name, {"work.py": source}, agents={"a": {"function": "work.py:work"}}, **manifest)

    async def deploy_model(self, name=None, files=None, agent=None, **manifest):
        return await self.deploy(name, files, prices=PRICES, agents={"a": MODEL | (agent or {})}, **manifest)

    def launch(self, *arguments, **options):
        runner = Runner(self, *arguments, **options)
        self._parts.callback(runner.close)
        return runner

    async def runner(self, *arguments, **options):
        return await self.launch(*arguments, **options).ready()

    async def key(self, name=None, **terms):
        return (await self.call("key_create", name or unique("key"), **terms))["key"]

    def http(self, token=None, **options):
        headers = {"authorization": f"Bearer {token or self.token}"}
        limits = httpx.Limits(max_connections=None)
        return httpx.AsyncClient(base_url=self.url, headers=headers, timeout=100, limits=limits, **options)

    def openai(self, key=None, **options):
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=key or self.token, **options)

    async def request(self, method, path, body=None, token=None, headers=None):
        async with self.http(token) as http:
            return await http.request(method, path, json=body, headers=headers)

    async def post_turn(self, service, text, token=None, headers=None, **fields):
        return await self.request(
            "POST", f"/api/v1/services/{service}/turns", {"input": text, **fields}, token, headers
        )

    async def turn(self, *arguments, **options):
        """One that must be accepted and, if it is waited for, answered."""
        response = await self.post_turn(*arguments, **options)
        assert response.is_success, response.text
        return response.json()

    async def until(self, turn, *statuses):
        async def reached():
            now = (await self.request("GET", path_of(turn))).json()
            return now if now.get("status") in statuses else None

        return await eventually(reached, f"the turn is {' or '.join(statuses)}")

    async def until_counted(self, service, turns):
        """Today's traffic, once the ledger has so many turns."""

        async def counted():
            today = (await self.call("service_show", service))["today"]
            assert today["turns"] <= turns
            return today["turns"] == turns and today

        return await eventually(counted, f"the ledger has {turns} turns")

    @asynccontextmanager
    async def events(self, method, path, body=None, token=None, headers=None):
        """Gives an iterator of each event's data, with its id as `event_id`."""

        async def parsed(response):
            event_id = None
            async for line in response.aiter_lines():
                field, _, value = line.partition(": ")
                event_id = value if field == "id" else event_id
                if field == "data":
                    yield json.loads(value) | {"event_id": event_id}

        headers = {"accept": "text/event-stream"} | (headers or {})
        async with self.http(token) as http, http.stream(method, path, json=body, headers=headers) as response:
            assert response.status_code == 200, await response.aread()
            yield parsed(response)

    @asynccontextmanager
    async def operator(self, run):
        async with connect(await self.call("operator_token", run), join=False) as operator:
            yield operator

    async def records(self, run, kind=None):
        async with self.operator(run) as operator:
            return [each async for each in operator.log() if kind in (None, each["kind"])]

    async def verify(self, run):
        assert (await self.call("run_verify", run))["problems"] == []

    def cli(self, *arguments, program="agents_tool"):
        command = [sys.executable, "-m", program, *map(str, arguments)]
        return subprocess.run(command, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def json(self, *arguments, **options):
        done = self.cli(*arguments, "--json", **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)


def path_of(turn):
    return f"/api/v1/threads/{turn['run']}/turns/{turn['turn']}"


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


async def reached(hold):
    assert await asyncio.to_thread(hold.reached.wait, 60), "the model was never called"


def files_with(stack, text):
    def holds(file):
        with suppress(OSError):
            return text.encode() in file.read_bytes()

    return [file for file in stack.home.path.rglob("*") if holds(file)]
