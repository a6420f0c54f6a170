"""A job that one machine left parked on Postgres is finished by another, on a schedule."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

START = """
from examples.recipes.nightly import *
try:
    newsletter("issue-7", ["a", "b", "c"])
except lameduck.Parked:
    print(*outbox)
"""


@pytest.mark.parametrize("engine", ["temporal", "dbos"])
def test_an_engines_schedule_finishes_a_job(engine, postgres, postgres_url, request):
    def machine(*words):
        env = os.environ | {"LAMEDUCK_STORE": postgres_url}
        return subprocess.check_output([sys.executable, *words], cwd=ROOT, env=env, text=True)

    if engine == "temporal":
        place = request.getfixturevalue("temporal_address")
    else:
        place = postgres.new_database("dbos_jobs")
    assert machine("-c", START).split() == ["a", "b"]
    assert machine("-m", "tests.engines.scheduled", engine, place).splitlines()[-1] == "c"
