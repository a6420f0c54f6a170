"""A scripted server behind a real proxy process, and a client that speaks raw frames."""

import contextlib
import itertools
import json
import os
import queue
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

SERVER = str(Path(__file__).with_name("server.py"))
LAMEDUCK = [sys.executable, "-c", "from lameduck.cli import main; main()"]
START_SERVERS = ("check", "lock", "proxy")
# A client that never gives up in silence, so that a slow machine changes no outcome.
CANCELS = {"name": "opencode", "version": "1.19.5"}
CLIENT = "io.modelcontextprotocol/clientInfo"
MODERN = {
    CLIENT: CANCELS,
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
GUARD = "lameduck_shop"
PATIENCE = 60


def tool(name, properties=None, **hints):
    schema = {"type": "object", "properties": properties or {}}
    return {"name": name, "description": f"Does {name}.", "inputSchema": schema} | (
        {"annotations": hints} if hints else {}
    )


def pay(unit):
    return tool("pay", {"amount": {"type": "integer"}, "unit": {"type": "string", "default": unit}})


LOOK = tool("look", readOnlyHint=True)
TOOLS = [LOOK, pay("cents"), tool("put", idempotentHint=True), tool("send")]


def code(result):
    return result.get("_meta", {}).get("lameduck/refusal", {}).get("code")


def words(result):
    return "\n".join(block["text"] for block in result["content"])


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def wait_for_port(port):
    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(accepts)


class Shop:
    """The folder that a scripted server lives in, with a store beside it."""

    def __init__(self, folder):
        self.folder = folder
        self.command = [sys.executable, "-S", SERVER, str(folder)]
        self.store = str(folder / "store.db")
        self.env = {"LAMEDUCK_STORE": self.store, "LAMEDUCK_HOME": str(folder / "home")}
        self.script = {}
        self.processes = []
        self.change(tools=TOOLS)

    def change(self, **script):
        self.script |= script
        (self.folder / "next.json").write_text(json.dumps(self.script))
        os.replace(self.folder / "next.json", self.folder / "script.json")

    def release(self, name):
        (self.folder / name).touch()

    def received(self, method):
        path = self.folder / "received.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [message for message in map(json.loads, lines) if message.get("method") == method]

    def calls(self, name):
        return [call for call in self.received("tools/call") if call["params"]["name"] == name]

    def start(self, command, **options):
        process = subprocess.Popen(command, env=os.environ | self.env, cwd=self.folder, **options)
        self.processes.append(process)
        return process

    def lameduck(self, *arguments, check=True):
        done = (self._in_a_process if arguments[0] in START_SERVERS else self._here)(arguments)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def _here(self, arguments):
        """Starting a process would take most of a command's time."""
        from click.testing import CliRunner

        from lameduck.cli import main

        with contextlib.chdir(self.folder):
            words = list(map(str, arguments))
            ran = CliRunner().invoke(main, words, env=self.env, catch_exceptions=False)
        return subprocess.CompletedProcess(arguments, ran.exit_code, ran.stdout, ran.stderr)

    def _in_a_process(self, arguments):
        return subprocess.run(
            [*LAMEDUCK, *arguments],
            env=os.environ | self.env,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def runs(self):
        return json.loads(self.lameduck("runs", "--json").stdout)["runs"]

    def proxy(self, *options, era="legacy", target=None, greet=True):
        command = [*LAMEDUCK, "proxy", "--name", "shop", *options]
        with (self.folder / "stderr.txt").open("ab") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            client = Window(
                self.start([*command, *(target or ["--", *self.command])], **pipes), era
            )
        if greet:
            client.greet()
            client.tools()
        return client

    def listen(self, *arguments):
        """Start a listening proxy, and return its URL."""
        before = len(self.stderr)
        command = [*LAMEDUCK, "proxy", "--name", "shop", "--listen", "127.0.0.1:0", *arguments]
        with (self.folder / "stderr.txt").open("ab") as errors:
            self.start(command, stderr=errors)
        return until(lambda: re.search(r"http://\S+/mcp", self.stderr[before:]))[0]

    @property
    def stored(self):
        files = filter(Path.is_file, self.folder.glob("store.db*"))
        return b"".join(path.read_bytes() for path in files)

    @property
    def stderr(self):
        path = self.folder / "stderr.txt"
        return path.read_text() if path.exists() else ""

    def close(self):
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            process.wait(PATIENCE)
        assert "Traceback" not in self.stderr, self.stderr


class Speaker:
    """What a client says, whatever carries it."""

    def __init__(self, era):
        self.era = era
        self.ids = itertools.count(1)

    def message(self, method, **params):
        if self.era == "modern":
            params["_meta"] = MODERN | params.get("_meta", {})
        return {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}

    def greet(self):
        if self.era == "modern":
            return self.ask("server/discover")["result"]
        hello = self.ask(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=CANCELS
        )
        self.notify("notifications/initialized")
        return hello["result"]

    def tools(self):
        tools, params = {}, {}
        while True:
            page = self.ask("tools/list", **params)["result"]
            tools |= {each["name"]: each for each in page["tools"]}
            if "nextCursor" not in page:
                return tools
            params = {"cursor": page["nextCursor"]}

    def call(self, name, /, **arguments):
        return self.ask("tools/call", name=name, arguments=arguments)["result"]

    def guard(self, action, **arguments):
        return self.call(GUARD, action=action, **arguments)


class Window(Speaker):
    """A client on stdio."""

    def __init__(self, process, era):
        super().__init__(era)
        self.process = process
        self.lines = []
        self.unclaimed = []
        self._queue = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._queue.put(line)
        self._queue.put(None)

    def write(self, frame):
        data = frame if isinstance(frame, bytes) else json.dumps(frame).encode()
        self.process.stdin.write(data + b"\n")
        self.process.stdin.flush()

    def notify(self, method, **params):
        self.write({"jsonrpc": "2.0", "method": method, "params": params})

    def begin(self, name, /, **arguments):
        self.write(message := self.message("tools/call", name=name, arguments=arguments))
        return message["id"]

    def expect(self, wanted):
        while not (found := [message for message in self.unclaimed if wanted(message)]):
            line = self._queue.get(timeout=PATIENCE)
            assert line, "the proxy closed its output"
            self.lines.append(line)
            self.unclaimed.append(json.loads(line))
        self.unclaimed.remove(found[0])
        return found[0]

    def answer(self, request_id):
        return self.expect(lambda it: "method" not in it and "id" in it and it["id"] == request_id)

    def hear(self, method):
        return self.expect(lambda it: "method" in it and it["method"] == method)

    def ask(self, method, **params):
        self.write(message := self.message(method, **params))
        return self.answer(message["id"])

    def close(self):
        self.process.stdin.close()
        return self.process.wait(PATIENCE)
