"""Stand-ins on loopback for OpenAI's API and a shop's. The model rewords itself each time."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDINGS = ["We are sorry.", "Our apologies.", "Please forgive us."]
RETIRED = {"code": "model_not_found", "message": "The model `old-model` has been deprecated."}


class Services(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.turns, self.refunds, self.emails = [], [], []
        self.may_send = False
        self.before_last_turn = lambda: True
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def chat(self, request):
        turn = 1 + sum(message["role"] == "assistant" for message in request["messages"])
        if request["model"] == "old-model" and turn > 1:
            print("  [OpenAI] 404: old-model is retired", flush=True)
            return 404, {"error": {"type": "invalid_request_error", **RETIRED}}
        if turn == 4 and not self.before_last_turn():
            return None
        self.turns.append(turn)
        print(f"  [OpenAI] {request['model']} answers turn {turn}", flush=True)
        text = f"{WORDINGS[len(self.turns) % 3]} You have been refunded."
        calls = [
            ("find_order", {"order": "1042"}),
            ("refund", {"order": "1042"}),
            ("send_email", {"to": "customer@example.com", "text": text}),
        ]
        message = {"role": "assistant", "content": "Order 1042 is refunded and the customer knows."}
        if turn <= len(calls):
            function = {"name": calls[turn - 1][0], "arguments": json.dumps(calls[turn - 1][1])}
            call = {"id": "call_1", "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        answer = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1}
        return 200, answer | {"model": request["model"], "choices": [choice]}

    def shop(self, path, request):
        if path == "/emails" and not self.may_send:
            print("  [shop] 403: the token has lost its scope for e-mail", flush=True)
            return 403, {"error": "insufficient_scope"}
        print(f"  [shop] {path}", flush=True)
        if path.startswith("/orders/"):
            return 200, {"order": "1042", "customer": "customer@example.com", "total": 80}
        (self.refunds if path == "/refunds" else self.emails).append(request)
        return 200, {"ok": True}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}")
        to_model = self.path.startswith("/v1/")
        if (
            answer := self.server.chat(request)
            if to_model
            else self.server.shop(self.path, request)
        ):
            body = json.dumps(answer[1]).encode()
            self.send_response(answer[0])
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass
