"""An MCP server of both eras that does what a script says. Run it with a folder.

`script.json` in the folder is read anew for each request, so a test changes the server by
rewriting it. Every message that arrives is appended to `received.jsonl`.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

VERSION = "io.modelcontextprotocol/protocolVersion"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


class Server:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.tasks = {}

    @property
    def script(self):
        return json.loads((self.folder / "script.json").read_text())

    def record(self, message):
        with (self.folder / "received.jsonl").open("a") as file:
            file.write(json.dumps({**message, "pid": os.getpid()}) + "\n")

    def handle(self, message, send):
        """Answer one message through `send`, which takes a message or raw bytes."""
        method, params = message.get("method"), message.get("params") or {}
        if method is None or "id" not in message:
            return None
        does = self.script.get("methods", {}).get(method, {})
        if method == "tools/call":
            does = {**self.script.get("calls", {}).get(params["name"], {})}
            does.update((params.get("arguments") or {}).get("do", {}))
        for line in does.get("first", []):
            send(line.encode() if isinstance(line, str) else line)
        while "until" in does and not (self.folder / does["until"]).exists():
            time.sleep(0.01)
        if "exit" in does:
            os._exit(does["exit"])
        if "raw" in does:
            return send(does["raw"].replace("$ID", json.dumps(message["id"])).encode())
        body = {"error": does["error"]} if "error" in does else self.answer(message, does, send)
        if body is not None and not does.get("silent"):
            if "result" in body and VERSION in params.get("_meta", {}):
                body["result"] = {"resultType": "complete", **body["result"]}
            send({"jsonrpc": "2.0", "id": message["id"], **body})
        return None

    def answer(self, message, does, send):
        params = message.get("params") or {}
        capabilities = {"tools": {}, "resources": {"subscribe": True}}
        cache = {"ttlMs": 0, "cacheScope": "public"} if VERSION in params.get("_meta", {}) else {}
        match message["method"]:
            case "initialize":
                result = {
                    "protocolVersion": params["protocolVersion"],
                    "capabilities": capabilities,
                    "serverInfo": {"name": "scripted", "version": "1"},
                }
            case "server/discover":
                result = {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}
                result.update(cache)
            case "subscriptions/listen":
                agreed = {"_meta": {SUBSCRIPTION: message["id"]}, "notifications": {}}
                method = "notifications/subscriptions/acknowledged"
                send({"jsonrpc": "2.0", "method": method, "params": agreed})
                return None
            case "tools/list":
                result = {**self.page(params.get("cursor")), **cache}
            case "tools/call":
                result = self.call(params, does)
            case "tasks/get":
                result = {"taskId": params["taskId"], "status": "completed"}
                result["result"] = self.tasks[params["taskId"]]
            case "ping" | "resources/subscribe" | "resources/unsubscribe" | "logging/setLevel":
                result = {}
            case _:
                return {"error": {"code": -32601, "message": "Method not found"}}
        return {"result": result}

    def page(self, cursor):
        tools, size = self.script["tools"], self.script.get("page", 10_000)
        start = 0 if cursor is None else size if cursor == "" else int(cursor)
        more = {"nextCursor": str(start + size) if start else ""}
        return {"tools": tools[start : start + size], **(more if tools[start + size :] else {})}

    def call(self, params, does):
        if params["name"] not in [tool["name"] for tool in self.script["tools"]]:
            return text(f"Unknown tool: {params['name']}", isError=True)
        if does.get("ask") and "requestState" not in params:
            return {"resultType": "input_required", "requestState": "asked"}
        if "fail" in does:
            return text(does["fail"], isError=True)
        result = does.get("result") or text("x" * does["size"] if "size" in does else "done")
        if does.get("task"):
            task = f"task-{len(self.tasks)}"
            self.tasks[task] = result
            return {"resultType": "task", "taskId": task, "status": "working"}
        return result


def main():
    server, writing = Server(sys.argv[1]), threading.Lock()

    def send(message):
        data = message if isinstance(message, bytes) else json.dumps(message).encode()
        # A test may have killed the proxy. What stayed in a buffer would fail again at exit.
        with writing, contextlib.suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), data + b"\n")

    if server.script.get("stubborn"):
        stay = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(60)"
        subprocess.Popen([sys.executable, "-c", stay], stdin=subprocess.DEVNULL)
    for line in sys.stdin.buffer:
        message = json.loads(line)
        server.record(message)
        threading.Thread(target=server.handle, args=(message, send), daemon=True).start()
    if server.script.get("stubborn"):
        time.sleep(60)


if __name__ == "__main__":
    main()
