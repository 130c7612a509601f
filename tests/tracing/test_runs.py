"""Traces of swarms. Each runs in a process of its own, since a program has one tracer provider for life."""

import json
import subprocess
import sys

import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from tests.services.desk import MODEL, PRICES, Desk
from tests.support.provider import Reply, Status

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
OPT_IN = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
SECRET = "q8Zr4kLm2Xv9Tn6Wb1Yc"
TOOLS = '''
from felix_agents import current_call, traceparent

def look_up(order: str) -> str:
    """Finds an order."""
    return f"{order} has shipped. " + "It is in a big box. " * 300

def refund(order: str) -> str:
    """Pays an order back."""
    raise ValueError(f"{order} is too old")

def header() -> str:
    """Says what it would send."""
    return str(traceparent(current_call()))
'''
CALLS = [("look_up", {"order": "kumquat-1"}), ("refund", {"order": "kumquat-2"}), ("header", {})]
OWN_PROVIDER = """
import asyncio, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from felix_agents import run_swarm

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(sys.argv[2] + "/v1/traces")))
trace.set_tracer_provider(provider)
with trace.get_tracer("app").start_as_current_span("request"):
    asyncio.run(run_swarm(sys.argv[1], "Hello"))
"""


@pytest.fixture
def desk(stack, tmp_path):
    with Desk.on(stack, tmp_path) as opened:
        tools = [f"tools.py:{name}" for name, _ in CALLS]
        opened.file = opened.write("clerk", {"tools.py": TOOLS}, prices=PRICES, agents={"a": MODEL | {"tools": tools}})
        opened.respond = lambda asked: Reply("Sorry about kumquat-3.") if asked.turn else Reply(calls=CALLS)
        yield opened


def python(desk, env, *arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], env=desk.env | env, capture_output=True, text=True)


def swarm(desk, env, *options, text="Where is kumquat-0?", exits=0):
    done = python(desk, env, "-m", "agents_run", "swarm", desk.file, "--input", text, "--json", *options)
    assert done.returncode == exits, done.stdout + done.stderr
    return json.loads(done.stdout), done.stderr


def shout(desk):
    desk.file = desk.write("shout", agents={"a": {"command": ["tr", "a-z", "A-Z"], "sandbox": False}})


@pytest.mark.slow
def test_a_run_is_one_tree_under_its_callers_span_and_holds_no_content(desk, collector):
    env = {"TRACEPARENT": f"00-{TRACE}-{CALLER}-01", "OTEL_EXPORTER_OTLP_HEADERS": "x-team=tea"}
    # Only the flush at exit can send them.
    result, _ = swarm(desk, collector.env | env | {"OTEL_BSP_SCHEDULE_DELAY": "600000"})

    [root], [agent] = collector.spans(TRACE, "invoke_workflow clerk"), collector.spans(TRACE, "invoke_agent a")
    chats, tools = collector.spans(TRACE, "chat scripted"), collector.spans(TRACE, "execute_tool")
    tools = {each.has["gen_ai.tool.name"]: each for each in tools}
    assert (root.parent, agent.parent, len(chats), len(collector.spans())) == (CALLER, root.id, 2, 7)
    assert {each.parent for each in [*chats, *tools.values()]} == {agent.id}
    assert all(root.start <= each.start <= each.end <= root.end for each in collector.spans())
    assert {each.has["gen_ai.conversation.id"] for each in collector.spans()} == {result["run"]}
    assert chats[0].has.items() >= {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "felix.cost_microusd": 110,
        "felix.task": "answer",
    }.items()  # fmt: skip
    assert root.has["felix.spent_microusd"] == result["spent_microusd"] == 220
    assert [(each.name, each.has["error.type"]) for each in collector.spans() if each.failed] == [
        ("execute_tool refund", "internal")
    ]
    assert desk.provider.requests[1].tool_results[2] == f"00-{TRACE}-{tools['header'].id}-01"
    assert (root.resource["service.name"], collector.headers[0]["x-team"]) == ("felix-agents", "tea")
    assert b"kumquat" not in b"".join(collector.bodies)


@pytest.mark.slow
def test_content_is_sent_when_asked_for_with_secrets_masked_and_by_the_conventions_names(desk, collector):
    env = collector.env | OPT_IN | {"SHOP_TOKEN": SECRET, "OTEL_SERVICE_NAME": "till"}
    swarm(desk, env, text=f"Where is kumquat-0? I am {SECRET}")

    [root], [found], [failed] = (
        collector.spans(name=each) for each in ("invoke_workflow", "execute_tool look_up", "execute_tool refund")
    )
    first, last = collector.spans(name="chat")
    assert json.loads(root.has["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Where is kumquat-0? I am ********"}]}
    ]
    assert [each["name"] for each in json.loads(first.has["gen_ai.output.messages"])[0]["parts"]] == [*dict(CALLS)]
    assert json.loads(last.has["gen_ai.input.messages"])[0]["parts"][0]["type"] == "tool_call_response"
    assert found.has["gen_ai.tool.call.result"].count("big box") == 300
    assert "kumquat-2 is too old" in failed.why and "kumquat-3" in root.has["gen_ai.output.messages"]
    assert SECRET.encode() not in b"".join(collector.bodies) and root.resource["service.name"] == "till"
    used = {name for each in collector.spans() for name in each.has if name.startswith("gen_ai.")}
    assert used <= {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}


@pytest.mark.slow
def test_a_failure_has_its_type_without_its_text_and_a_resume_joins_the_same_trace(desk, collector):
    desk.file = desk.write("clerk", prices=PRICES, agents={"a": MODEL}, budget=1)
    desk.respond = lambda asked: Status(400, "I will not discuss kumquats.")
    swarm(desk, collector.env, "--run", "twice", exits=1)
    desk.json("task", "requeue", "twice", "answer")
    desk.respond = lambda asked: Reply("Here.")
    swarm(desk, collector.env, "--run", "twice")

    roots, chats = collector.spans(name="invoke_workflow"), collector.spans(name="chat")
    assert [(each.failed, each.has["felix.resumed"]) for each in roots] == [(True, False), (False, True)]
    assert len({each.trace for each in collector.spans()}) == 1
    assert len(chats) == len(desk.provider.requests) and "error.type" in chats[0].has and not chats[-1].failed
    assert b"kumquat" not in b"".join(collector.bodies)


def test_a_commands_calls_through_the_proxy_are_traced(desk, collector):
    source = "import openai; openai.OpenAI().chat.completions.create(model='scripted', messages=[], max_tokens=20)"
    agent = {"command": [sys.executable, "-c", source], "sandbox": False}
    desk.file, desk.respond = desk.write("proxied", prices=PRICES, agents={"a": agent}), lambda asked: Reply("Hi")
    swarm(desk, collector.env | {"FELIX_PROXY_OPENAI_URL": desk.env["OPENAI_BASE_URL"]})

    [agent], [chat] = collector.spans(name="invoke_agent"), collector.spans(name="chat scripted")
    assert (chat.parent, chat.has["gen_ai.provider.name"]) == (agent.id, "openai")


def test_a_programs_own_provider_gets_the_spans_under_its_current_one(desk, collector):
    shout(desk)
    done = python(desk, {}, "-c", OWN_PROVIDER, desk.file, collector.url)

    request, root, agent = (collector.spans(name=each)[0] for each in ("request", "invoke_workflow", "invoke_agent"))
    assert (done.stderr, root.parent, agent.parent) == ("", request.id, root.id)


@pytest.mark.slow
def test_nothing_is_loaded_unless_it_is_asked_for_and_a_missing_extra_is_named(desk, collector):
    shout(desk)
    play = "import asyncio, felix_agents; print(asyncio.run(felix_agents.run_swarm(sys.argv[1], 'hi')).output.strip())"
    look = f"import sys; {play}; print([each for each in sys.modules if 'opentelemetry' in each])"

    for env in ({}, collector.env | {"OTEL_SDK_DISABLED": "TRUE"}, collector.env | {"OTEL_TRACES_EXPORTER": " None"}):
        assert python(desk, env, "-c", look, desk.file).stdout == "HI\n[]\n"
    bare = python(desk, collector.env, "-c", f"import sys; sys.modules['opentelemetry.sdk'] = None; {play}", desk.file)
    _, said = swarm(desk, collector.env | {"OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon"})

    assert bare.stdout == "HI\n" and "pip install 'felix-agents[otel]'" in bare.stderr
    assert "'pigeon' is neither" in said and collector.bodies == []


@pytest.mark.slow
def test_a_collector_that_never_answers_holds_up_neither_the_result_nor_the_exit(desk, collector):
    shout(desk)
    collector.answering.clear()

    result, said = swarm(desk, collector.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}, text="a")

    assert result["output"].strip() == "A" and "did not take the last spans" in said and collector.bodies
