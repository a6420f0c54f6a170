"""Everyday arguments that are neither plain data nor named for what they hold."""

from email.mime.text import MIMEText

import pytest

import lameduck

SECRET = "Zq81f0c4a97be2Xy9"


@lameduck.tool("shop")
def act(given):
    return "done"


def enter(store, given):
    with lameduck.Guard(store) as guard, guard.run("run") as run:
        return run.step("step", act, given)


def test_a_mail_to_someone_else_is_not_replayed(tmp_path):
    def mail(to, day):
        message = MIMEText(f"Report of day {day}")
        message["To"], message["Subject"] = to, f"Day {day}"
        return message

    store = tmp_path / "store.db"
    enter(store, mail("ada@example.com, bob@example.com", 1))
    assert enter(store, mail("Bob <bob@example.com>, ada@example.com", 2)) == "done"
    with pytest.raises(lameduck.Refused, match="recipients"):
        enter(store, mail("eve@example.com", 1))


@pytest.mark.parametrize(
    "given",
    [
        f"sqlcmd -S db,1433 -U sa -P '{SECRET}'",
        f'ConvertTo-SecureString "{SECRET}" -AsPlainText',
        f"gh secret set DB --body {SECRET}",
        {"kind": "Secret", "stringData": {"db": SECRET}},
        [*["padding"] * 500, {"kind": "Secret", "data": {"db": SECRET}}],
    ],
    ids=range(5),
)
def test_a_secret_that_only_its_place_marks_is_not_stored(tmp_path, given):
    assert enter(tmp_path / "store.db", given) == enter(tmp_path / "store.db", given)
    files = (path for path in tmp_path.glob("store.db*") if path.is_file())
    assert SECRET.encode() not in b"".join(path.read_bytes() for path in files)
