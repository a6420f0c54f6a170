"""A meeting-space enquiry. Version 1 takes a note, and version 2 a title and a body."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import lameduck


@dataclass
class Note:
    """Ask for a meeting space."""

    note: str


@dataclass
class TitleAndBody:
    """Ask for a meeting space."""

    title: str
    body: str


class FrontDesk:
    """Where enquiries end up: one line each, in a file."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def submit_note(self, draft):
        return self.file({"version": 1, **asdict(draft.value)})

    def submit_request(self, draft):
        return self.file({"version": 2, **asdict(draft.value)})

    def file(self, enquiry):
        with self.path.open("a", encoding="utf-8") as lines:
            lines.write(json.dumps(enquiry) + "\n")
        return {"request": len(self.submitted())}

    def submitted(self):
        return [json.loads(line) for line in self.path.read_text(encoding="utf-8").splitlines()]


def start(store, desk, release=2, clock=None):
    """Release 1 has only version 1, release 2 has both, and release 3 has only version 2."""
    life = lameduck.Lifecycle(store, clock=clock)
    if release <= 2:
        life.contract("enquiry", 1, Note, complete=desk.submit_note, noun="request")
    if release >= 2:
        life.contract("enquiry", 2, TitleAndBody, complete=desk.submit_request, noun="request")
    return life
