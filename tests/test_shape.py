"""Bounds on the source's shape, which keep it one that a newcomer can follow."""

import ast
import gc
import json
import re
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import pytest

import lameduck
from tests.proxy.harness import Shop, Window, until
from tests.support import ROOT

SOURCE = Path(lameduck.__file__).parent
WRITES = 3
"""The shortest of them counts, since a write lists the tools again once a second."""


def short(path):
    return Path(path).relative_to(SOURCE).as_posix()


def at_most(limit, offenders, what):
    listed = "\n".join(map(str, offenders))
    assert len(offenders) <= limit, f"{len(offenders)} {what}, of {limit} at most:\n{listed}"


@pytest.fixture(scope="module")
def trees():
    return {path: ast.parse(path.read_bytes()) for path in sorted(SOURCE.rglob("*.py"))}


def file_of(parts):
    path = SOURCE.parent.joinpath(*parts)
    return next(filter(Path.exists, (path / "__init__.py", path.with_suffix(".py"))), None)


def imported_by(path, tree):
    """Wherever the import stands: at the top, in a function, or under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (file_of(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parts = list(path.relative_to(SOURCE.parent).parts[: -node.level or 0])
            parts += node.module.split(".") if node.module else []
            yield from (file_of([*parts, alias.name]) or file_of(parts) for alias in node.names)


def reachable(start, graph):
    seen, waiting = set(), [start]
    while waiting:
        new = graph[waiting.pop()] - seen
        seen |= new
        waiting += new
    return seen


def test_few_files_import_each_other_in_a_circle(trees):
    graph = {path: set(imported_by(path, tree)) & trees.keys() for path, tree in trees.items()}
    reach = {path: reachable(path, graph) for path in graph}
    circles = {
        tuple(sorted(short(other) for other in reach[path] if path in reach[other]))
        for path in graph
    }
    at_most(2, sorted(circle for circle in circles if len(circle) > 1), "import circles")


def test_no_folder_holds_many_files(trees):
    folders = defaultdict(list)
    for path in trees:
        folders[path.parent].append(short(path))
    crowded = {short(folder): len(files) for folder, files in folders.items() if len(files) > 25}
    assert not crowded, f"Folders of over 25 files: {crowded}"


def test_few_class_names_mean_two_things(trees):
    homes = defaultdict(list)
    for path, tree in trees.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(short(path))
    repeated = [f"{name}: {files}" for name, files in sorted(homes.items()) if len(files) > 1]
    at_most(9, repeated, "public class names are defined more than once")


UNNAMED_COLUMNS = re.compile(
    r"\b(?:INSERT|REPLACE)(?: OR \w+)? INTO\s+\S+(?:\s+AS \w+)?\s+(?:VALUES|SELECT)\b"
    r"|\b(?:SELECT(?: DISTINCT)?|RETURNING)\s+(?:\w+\.)?\*"
)


def test_sql_names_its_columns(trees):
    found = {
        f"{short(path)}:{node.lineno}: {match[0]}"
        for path, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.JoinedStr | ast.Constant)
        for match in UNNAMED_COLUMNS.finditer(text_of(node))
    }
    at_most(0, sorted(found), "statements rely on the order of columns")


def text_of(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(
            part.value if isinstance(part, ast.Constant) else "_" for part in node.values
        )
    return node.value if isinstance(node.value, str) else ""


class Trace:
    """The files that run, in any thread, while it is on."""

    def __init__(self):
        self.on = False
        self.files = set()

    @contextmanager
    def installed(self):
        """Threads that exist already are not seen, so install it before the store is opened."""
        threading.setprofile(self.note)
        sys.setprofile(self.note)
        try:
            yield self
        finally:
            sys.setprofile(None)
            threading.setprofile(None)

    def note(self, frame, event, _):
        if self.on and event == "call":
            self.files.add(frame.f_code.co_filename)

    def source_files(self):
        return sorted(short(file) for file in set(self.files) if file.startswith(str(SOURCE)))


def attributes_by_class():
    """For each of Lameduck's classes, the attributes of its largest live instance."""
    largest = {}
    for one in gc.get_objects():
        kind = type(one)
        name = f"{kind.__module__}.{kind.__name__}"
        is_ours = name.startswith("lameduck.") and not name.startswith("lameduck.cli.")
        if is_ours and not isinstance(one, type) and not is_value(one):
            slots = [slot for base in kind.__mro__ for slot in vars(base).get("__slots__", ())]
            held = {*slots, *getattr(one, "__dict__", ())}
            attributes = sorted(each for each in held if not each.startswith("__"))
            largest[name] = max(largest.get(name, []), attributes, key=len)
    return largest


def is_value(one):
    """A frozen value, such as a standing, is a record of facts and holds no run's state."""
    frozen = getattr(one, "__struct_config__", getattr(one, "__dataclass_params__", None))
    return getattr(frozen, "frozen", False)


def measure_a_step(folder):
    seen, steps = {}, []

    @lameduck.tool("crm.write")
    def create(email):
        if email == "last":
            seen["attributes"] = attributes_by_class()
        return {"id": email}

    with Trace().installed() as trace, lameduck.Guard(folder / "step.db").run("plain") as run:
        for number in range(3):
            run.step(f"warm-{number}", create, "ada@example.com")
        # The shortest counts: a step that the machine holds up is judged a second time.
        for number in range(WRITES):
            trace.files, trace.on = set(), True
            run.step(f"measured-{number}", create, "bob@example.com")
            trace.on = False
            steps.append(trace.source_files())
        run.step("last", create, "last")
    return {"files": min(steps, key=len), **seen}


def serve_as_a_proxy(folder, arguments):
    """Run the command line, and take each measure when its file appears in `folder`."""
    from lameduck.cli import main

    def obey():
        writes = []
        for number in range(WRITES):
            until((folder / f"trace-{number}").exists)
            trace.files, trace.on = set(), True
            (folder / f"tracing-{number}").touch()
            until((folder / f"stop-{number}").exists)
            trace.on = False
            writes.append(trace.source_files())
        (folder / "traced").touch()
        until((folder / "count").exists)
        found = {"files": min(writes, key=len), "attributes": attributes_by_class()}
        (folder / "next").write_text(json.dumps(found))
        (folder / "next").replace(folder / "measured.json")

    trace = Trace()
    threading.Thread(target=obey, daemon=True).start()
    with trace.installed():
        main(arguments)


def in_a_process(shop, call, **options):
    """A process of its own holds no object that another test left behind."""
    program = f"import json, pathlib, sys; sys.path.insert(0, {str(ROOT)!r})\n"
    program += f"from tests.test_shape import *; folder = pathlib.Path({str(shop.folder)!r})\n"
    return shop.start([sys.executable, "-c", program + call], stdout=PIPE, **options)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("shape"))
    yield shop
    shop.close()


@pytest.fixture(scope="module")
def plain_step(shop):
    process = in_a_process(shop, "print(json.dumps(measure_a_step(folder)))")
    return json.loads(process.communicate()[0])


@pytest.fixture(scope="module")
def proxied_write(shop):
    arguments = ["proxy", "--name", "shop", "--poll", "1h", "--", *shop.command]
    process = in_a_process(shop, f"serve_as_a_proxy(folder, {arguments!r})", stdin=PIPE)
    client = Window(process, "legacy")
    client.greet()
    for number in range(3):
        client.call("pay", amount=number)
    for number in range(WRITES):
        shop.release(f"trace-{number}")
        until((shop.folder / f"tracing-{number}").exists)
        assert not client.call("pay", amount=10 + number).get("isError")
        shop.release(f"stop-{number}")
    until((shop.folder / "traced").exists)
    client.begin("pay", amount=5, do={"until": "measured.json"})
    until(lambda: len(shop.calls("pay")) == 3 + WRITES + 1)
    shop.release("count")
    until((shop.folder / "measured.json").exists)
    return json.loads((shop.folder / "measured.json").read_text())


def test_a_plain_step_passes_through_few_files(plain_step):
    assert plain_step["files"]
    at_most(20, plain_step["files"], "files run in a plain step")


def test_a_proxied_write_passes_through_few_files(proxied_write):
    assert proxied_write["files"]
    at_most(32, proxied_write["files"], "files run in a proxied write")


def test_no_object_of_a_run_holds_many_attributes(plain_step, proxied_write):
    assert plain_step["attributes"] and proxied_write["attributes"]
    both = [*plain_step["attributes"].items(), *proxied_write["attributes"].items()]
    large = {f"{name} has {len(names)}: {' '.join(names)}" for name, names in both if names[15:]}
    at_most(0, sorted(large), "objects have over 15 attributes")
