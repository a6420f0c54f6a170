import json
import re
import shlex

from tests.cli.shell import spawn


def test_the_demo_shows_damage_then_handoffs_and_leaves_the_users_files_alone(tmp_path):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    (tmp_path / "lameduck.toml").write_text("not toml")
    env = {"LAMEDUCK_HOME": str(tmp_path / "home"), "LAMEDUCK_STORE": str(tmp_path / "mine.db")}
    env |= {"TMPDIR": str(scratch), "COLUMNS": "80", "PYTHONIOENCODING": "ascii"}
    done = spawn("demo", "--keep", env=env, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert {path.name for path in tmp_path.iterdir()} == {"tmp", "lameduck.toml"}
    *story, command = done.stdout.splitlines()
    assert max(map(len, story)) < 80
    turns = (
        r"crashed: \d+|again|Damage|moved to v2|parked|lameduck handoff|by itself|paid once|intact"
    )
    assert re.findall(turns, done.stdout) == [
        *("crashed: 410", "again", "Damage", "moved to v2", "paid once"),
        *(
            "crashed: 403",
            "again",
            "Damage",
            "parked",
            "lameduck handoff",
            "by itself",
            "paid once",
        ),
        "intact",
    ]
    assert "2 of 4 bills paid twice, and $100 debited that reached nobody" in done.stdout
    assert "made only the 4 writes left" in done.stdout
    shown = json.loads(spawn(*shlex.split(command)[1:], "--json").stdout)
    assert (shown["state"], shown["counts"]) == ("finished", {"done": 8})
