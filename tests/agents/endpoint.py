"""OpenAI's Chat Completions and Responses APIs on loopback, with a model that follows a script.

Like a real one, it words things differently each time: ``{n}`` becomes the number of the request.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise

_ids = count(1)


def error(status, code, message, kind="invalid_request_error"):
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


def gone(model):
    return error(404, "model_not_found", f"The model `{model}` has been deprecated.")


SPENT = error(429, "insufficient_quota", "You exceeded your current quota.", "insufficient_quota")
LIMITED = error(
    429, "rate_limit_exceeded", "Rate limit reached. Please try again in 20ms.", "requests"
)
DOWN = error(503, None, "The server is overloaded or not ready yet.", "server_error")
TOO_LONG = error(400, "context_length_exceeded", "This model's maximum context length is 8192.")


class Endpoint(ThreadingHTTPServer):
    """A script has an entry for each turn: text, or a list of (tool, arguments)."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.numbers = count(1)
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.scripts, self.errors, self.requests, self.bodies = {}, {}, [], []
        self.same_ids = False

    def bought(self, prompt=None):
        """(model, turn) of each request that was answered."""
        return [(m, turn) for m, asked, turn, _ in self.requests if prompt in (None, asked)]

    def told(self, prompt=None):
        """The tools' answers in the latest request."""
        latest = [one for one in self.requests if prompt in (None, one[1])][-1]
        return [text for role, text in latest[3] if role == "tool"]

    def answer(self, body):
        messages = _plain(body.get("messages") or body["input"])
        start = max(n for n, (role, _) in enumerate(messages) if role == "user")
        prompt, since = messages[start][1], [role for role, _ in messages[start:]]
        turn = sum(a != "assistant" == b for a, b in pairwise(since))
        self.requests.append((body["model"], prompt, turn + 1, messages))
        self.bodies.append(body)
        n, script = next(self.numbers), self.scripts[prompt]
        move = script[min(turn, len(script) - 1)]
        move = move(body) if callable(move) else move
        if isinstance(move, str):
            return move.replace("{n}", str(n)), []
        ids = (f"call_{0 if self.same_ids else n}_{place}" for place in count())
        return None, [
            (next(ids), tool, json.dumps(arguments).replace("{n}", str(n)))
            for tool, arguments in move
        ]


def _plain(items):
    """(role, text), from the items of either API."""
    roles = {"function_call": "assistant", "function_call_output": "tool"}
    found = []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        text = item.get("content") or item.get("output") or item.get("arguments") or ""
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        text += "".join(call["function"]["arguments"] for call in item.get("tool_calls") or ())
        found.append((item.get("role") or roles[item["type"]], text))
    return found


def _chat(model, text, calls, stream):
    message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {
                "index": n,
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": args},
            }
            for n, (id, name, args) in enumerate(calls)
        ]
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    whole = {"id": "chatcmpl-1", "created": 1, "model": model, "object": "chat.completion"}
    if not stream:
        return whole | {"choices": [end | {"message": message}], "usage": usage}
    whole["object"] = "chat.completion.chunk"
    halves = [message] if calls else [message | {"content": text[:3]}, {"content": text[3:]}]
    chunks = [whole | {"choices": [{"index": 0, "delta": half}]} for half in halves]
    return [*chunks, whole | {"choices": [end | {"delta": {}}], "usage": usage}]


def _response(model, text, calls, stream):
    part = {"type": "output_text", "text": text, "annotations": []}
    said = {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}
    output = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": args}
        for id, name, args in calls
    ]
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    whole = {"object": "response", "created_at": 1, "model": model, "usage": usage}
    whole["id"] = f"resp_{next(_ids)}"
    whole["output"] = [item | {"status": "completed"} for item in output or [said]]
    whole |= {
        "status": "completed",
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }
    if not stream:
        return whole
    delta = {"type": "response.output_text.delta", "item_id": "msg_1", "delta": text}
    events = [] if calls else [delta | {"output_index": 0, "content_index": 0, "logprobs": []}]
    events += [
        {"type": "response.output_item.done", "output_index": n, "item": item}
        for n, item in enumerate(whole["output"])
    ]
    events.append({"type": "response.completed", "response": whole})
    return [event | {"sequence_number": n} for n, event in enumerate(events)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, answer = self.server.errors.get(body["model"], (200, None))
        if answer == LIMITED[1]:
            del self.server.errors[body["model"]]
        if answer is None:
            shape = _response if self.path.endswith("/responses") else _chat
            answer = shape(body["model"], *self.server.answer(body), body.get("stream"))
        kind, text = "application/json", json.dumps(answer)
        if isinstance(answer, list):
            kind = "text/event-stream"
            text = "".join(f"data: {json.dumps(event)}\n\n" for event in answer)
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
