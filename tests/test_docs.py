"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- from: (\S+) -->\n+)?```python\n(.*?)```", re.DOTALL)


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def lines(code):
    return "\n".join(line.strip() for line in code.splitlines() if line.strip())


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_a_pages_examples_run_or_are_taken_from_a_tested_file(page, tmp_path):
    for source, code in blocks(page):
        if source:
            assert lines(code) in lines((ROOT / source).read_text(encoding="utf-8"))
    script = "\n".join(textwrap.dedent(code) for source, code in blocks(page) if not source)
    (tmp_path / "page.py").write_text(script, encoding="utf-8")
    ran = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"LAMEDUCK_STORE": str(tmp_path / "store.db")},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
