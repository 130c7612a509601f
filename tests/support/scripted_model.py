"""A model API on loopback that makes the tool calls of a script, one a turn, as Anthropic's or OpenAI's would."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

LAST_WORDS = "The script is over."


class ScriptedModel:
    """`script` is a list of (tool, arguments), where an MCP tool is `mcp__SERVER__TOOL`.

    `results` gains what the host reported for each call, and `requests` every request's body.
    """

    def __init__(self, script):
        self.script, self.results, self.requests = script, [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def messages(self, request):
        blocks = [block for message in request["messages"] for block in message["content"] if isinstance(block, dict)]
        call = self._next(request, [block["content"] for block in blocks if block["type"] == "tool_result"])
        if call:
            block = {"type": "tool_use", "id": f"toolu_{len(self.results)}", "name": call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
        usage = {"input_tokens": 100, "output_tokens": 10}
        message = {"id": f"msg_{len(self.requests)}", "type": "message", "role": "assistant", "content": []}
        return [
            {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]

    def responses(self, request):
        outputs = [item["output"] for item in request["input"] if item.get("type") == "function_call_output"]
        if call := self._next(request, outputs):
            namespace, _, name = call[0].rpartition("__")
            item = {"type": "function_call", "call_id": f"call_{len(self.results)}", "name": name}
            item |= {"arguments": json.dumps(call[1])} | ({"namespace": namespace} if namespace else {})
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]}
        response = {"id": f"resp_{len(self.requests)}"}
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response | {"usage": usage}},
        ]

    def _next(self, request, results):
        self.requests.append(request)
        # A request without tools is one of the host's own, such as for a title.
        if not request.get("tools"):
            return None
        self.results = [each if isinstance(each, str) else "".join(part["text"] for part in each) for each in results]
        return self.script[len(results)] if len(results) < len(self.script) else None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model, body = self.server.model, self.rfile.read(int(self.headers["Content-Length"]))
        answer = {"/v1/messages": model.messages, "/v1/responses": model.responses}.get(urlsplit(self.path).path)
        if answer is None:
            self.send_error(404)
            return
        events = answer(json.loads(body))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
