"""A scripted model API on loopback, in the formats of Anthropic, OpenAI, Groq, Mistral, Gemini and Bedrock."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support.provider_formats import format_at

_HOLD_S = 100


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    """(tool, arguments), where arguments that are a string are sent as they are, however malformed."""
    input_tokens: int = 100
    output_tokens: int = 10
    usage: dict | None = None
    """What it reports, in the API's own shape, in place of those two counts."""
    fields: dict = field(default_factory=dict)
    """Further fields of the reply, such as `service_tier`."""
    thinking: str = ""
    """Anthropic's thinking block, the Responses API's summary of its reasoning, or Chat's `reasoning_content`."""
    word_by_word: bool = False
    """Chat Completions then streams the text in as many chunks."""


@dataclass
class Status:
    """An error, which is not billed."""

    code: int
    message: str = "A scripted failure."


@dataclass
class Cut:
    """The connection dies halfway through the reply, or after so many events. It is billed in full."""

    reply: Reply
    after: int | None = None


@dataclass
class Overloaded:
    """A stream that has begun ends in an error event, after so many events."""

    reply: Reply
    after: int


@dataclass
class Hold:
    """Stops halfway through the reply, having set `reached`, until `event` is set."""

    reply: Reply
    event: threading.Event
    reached: threading.Event = field(default_factory=threading.Event)
    after: int | None = None
    then_cut: bool = False


@dataclass
class Request:
    api: str
    """`messages`, `chat`, `responses`, `embeddings`, `gemini` or `converse`."""
    body: dict
    headers: dict
    """By lower-case name."""
    model: str
    system: str
    texts: list
    tool_results: list
    tools: list
    turn: int
    max_tokens: int | None


@dataclass
class Tally:
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def tokens(self):
        return self.input_tokens + self.output_tokens


class Provider:
    """`respond(request)` gives a Reply, Status, Cut, Overloaded or Hold, and may be called from many threads at once.

    `url` is Anthropic's base URL; OpenAI's is `url + "/v1"`, Groq's `url + "/groq"` and Mistral's
    `url + "/mistral"`. `finished` has the requests that got a whole reply.
    """

    def __init__(self, respond):
        self.respond, self.requests, self.finished, self.tally = respond, [], [], Tally()
        self.connections = []
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def bill(self, request, reply, body_bytes):
        """The reply with the counts that it is billed at."""
        output = min(reply.output_tokens, request.max_tokens or reply.output_tokens)
        billed = replace(reply, input_tokens=min(reply.input_tokens, body_bytes), output_tokens=output)
        with self._lock:
            self.tally.input_tokens += billed.input_tokens
            self.tally.output_tokens += billed.output_tokens
        return billed


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.provider.connections.append(self.client_address)
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        provider, raw = self.server.provider, self.rfile.read(int(self.headers["Content-Length"]))
        path = urlsplit(self.path).path
        if path == "/v1/messages/count_tokens":
            return self._send(200, "application/json", [json.dumps({"input_tokens": len(raw) // 4})])
        api, named = format_at(unquote(path))
        if api is None:
            return self.send_error(404)
        body = json.loads(raw)
        headers = {name.lower(): value for name, value in self.headers.items()}
        cap = body.get("max_completion_tokens") or body.get("max_tokens") or body.get("max_output_tokens")
        request = Request(api.name, body, headers, named or body["model"], **{"max_tokens": cap} | api.read(body))
        provider.requests.append(request)
        answer = provider.respond(request)
        if isinstance(answer, Status):
            return self._send(answer.code, "application/json", [json.dumps(api.error(answer.code, answer.message))])
        reply = provider.bill(request, getattr(answer, "reply", answer), len(raw))
        if named or body.get("stream"):
            events = list(api.events(request, reply))
            if isinstance(answer, Overloaded):
                events[answer.after :] = [api.overloaded]
            kind, parts = api.stream_type, list(map(api.frame, events))
        else:
            whole = json.dumps(api.whole(request, reply))
            kind, parts = "application/json", [whole[: len(whole) // 2], whole[len(whole) // 2 :]]
        return self._send(200, kind, parts, answer, lambda: provider.finished.append(request))

    def _send(self, status, kind, parts, fault=None, finish=lambda: None):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        after = getattr(fault, "after", None)
        for index, part in enumerate(parts):
            if index == (len(parts) // 2 if after is None else min(after, len(parts) - 1)):
                if isinstance(fault, Hold):
                    fault.reached.set()
                    fault.event.wait(_HOLD_S)
                if isinstance(fault, Cut) or (isinstance(fault, Hold) and fault.then_cut):
                    self.close_connection = True
                    return
            if index == len(parts) - 1:
                # Before the last part, so that a caller who has the whole reply finds it counted.
                finish()
            data = part if isinstance(part, bytes) else part.encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
