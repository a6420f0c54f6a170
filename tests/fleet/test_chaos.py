"""Eight processes on one Postgres, killed at random, with the database restarted under them.

LAMEDUCK_CHAOS sets the number of blows, for a longer run.
"""

import os
import random
import time
from collections import Counter

from tests.fleet.processes import STEPS, start

BLOWS = int(os.environ.get("LAMEDUCK_CHAOS", "12"))
RUNS, QUOTA = 8 * BLOWS, 12 * BLOWS + 100


def test_no_step_runs_twice_no_run_has_two_owners_and_no_quota_is_overbooked(server, tmp_path):
    url, log, chance = server.new_store(), tmp_path / "log", random.Random(BLOWS)
    log.touch()

    seen, reader = [], log.open()

    def lines():
        seen.extend(line.split() for line in reader)
        return seen

    def wait_for(enough):
        give_up = time.monotonic() + 60
        while not enough(lines()):
            assert time.monotonic() < give_up, "the fleet has stopped"
            assert [worker.poll() for worker in workers] == [None] * 8, "a worker failed"
            time.sleep(0.02)

    def hire():
        return start("worker", url, log, RUNS, QUOTA, chance.random())

    def kill(worker):
        # Noted before it is dead, since others may know that before this process does.
        with log.open("a") as file:
            file.write(f"{worker.pid} killed\n")
        with worker:
            worker.kill()

    def effects(seen):
        return [tuple(rest) for _, what, *rest in seen if what == "effect"]

    def short_of_quota(seen):
        return any(line[-1] == "QUOTA_EXHAUSTED" for line in seen)

    workers = [hire() for _ in range(8)]
    try:
        wait_for(lambda seen: len({line[0] for line in seen}) == 8 or short_of_quota(seen))
        for blow in range(BLOWS):
            goal, more = len(effects(lines())) + chance.randint(1, 12), len(lines()) + 500
            wait_for(lambda seen, n=goal, m=more: len(effects(seen)) >= n or len(seen) > m)
            if blow % 4 == 1:
                server.restart(crash=blow % 8 == 1)
            else:
                victim = chance.randrange(8)
                kill(workers[victim])
                workers[victim] = hire()
        wait_for(short_of_quota)
        more = len(lines()) + 100
        wait_for(lambda seen: len(seen) > more)
    finally:
        for worker in workers:
            kill(worker)

    with reader:
        made = Counter(effects(lines()))
    assert max(made.values()) == 1
    assert QUOTA / 2 < sum(int(key[1:]) % 2 == 0 for _, key in made) <= QUOTA

    inside, dying, ousted, unknown = {}, set(), set(), set()
    for process, what, *about in seen:
        if what == "killed":
            dying.add(process)
        elif what == "in":
            if (before := inside.get(about[0])) is not None:
                assert before in dying, f"{about[0]} was entered while {before} had it"
                ousted.add(before)
            inside[about[0]] = process
        elif what == "out":
            assert inside.pop(about[0]) == process
        elif what == "unknown":
            unknown.add(tuple(about))
        assert process not in ousted or what == "killed"
    # A kill costs one step's outcome. A restart costs none, unless its owner is killed in it.
    assert len(unknown) <= len(dying) - 8
    assert sum(key == f"k{STEPS - 1}" for _, key in made) > BLOWS
    print(Counter(line[1] for line in seen), len(unknown), "unknown")
