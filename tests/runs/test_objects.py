"""A step knows which object it was about, though the object has no equality and may change."""

import itertools
import logging
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass, field, make_dataclass
from functools import partial

import pytest

import lameduck
from lameduck.core.secrets.declared import UNDECLARED
from lameduck.core.secrets.known import KnownSecrets
from lameduck.store.values import objects
from lameduck.testing import Drill

use = lameduck.tool("pay")(lambda thing: None)
runs = map(str, itertools.count())


@pytest.fixture(scope="module")
def guard():
    with Drill() as drill:
        yield drill.guard


def make(guard, run_id, *call):
    with guard.run(run_id) as run:
        return run.step("step", *call)


def replays(guard, first, second):
    """Each is a tool and its arguments."""
    make(guard, run_id := next(runs), *first)
    try:
        make(guard, run_id, *second)
    except lameduck.Refused as refused:
        assert refused.code == "STEP_MISMATCH"
        return False
    return True


class Bare:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Person:
    __slots__ = ("_name", "status")

    def __init__(self, name, status="new"):
        self._name, self.status = name, status


class Card:
    def __init__(self, token):
        self.token = token


class Mailer:
    def __init__(self, url, token, outbox, model):
        self.url, self.token, self.outbox, self.model = url, token, outbox, model
        self.id, self.sent = uuid.uuid4(), len(outbox)

    @lameduck.tool("mail")
    def send(self): ...


class CrmClient:
    def __init__(self, name, tenant="ada"):
        self.id, self.name, self.tenant = name, name, tenant

    def get(self): ...


@dataclass
class Account:
    holder: object
    api_key: str = ""
    charges: int = 0
    seen: dict = field(default_factory=dict)

    @lameduck.tool("pay")
    def charge(self):
        self.charges += 1

    def refund(self): ...


class Savings(Account): ...


def sqlite_row(columns):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute(f"SELECT {columns}").fetchone()


def pay(account, amount=0, token=""): ...


def declared(function, **options):
    return lameduck.tool("pay", **options)(function)


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        (Bare(id=1, paid=0), Bare(id=1, paid=5), Bare(id=2, paid=0)),
        (Bare(id=None, to="ada"), Bare(id=7, to="ada"), Bare(id=None, to="bob")),
        (Bare(_data={"id": "a"}), Bare(_data={"id": "a", "x": 1}), Bare(_data={"id": "b"})),
        (Person("ada"), Person("ada", "paid"), Person("bob")),
        (Card("tok_visa"), Card("tok_visa"), Card("tok_amex")),
        ([Bare(id=1), Bare(id=2)], [Bare(id=1), Bare(id=2)], [Bare(id=2), Bare(id=1)]),
        (*({Bare(id=n) for n in range(first, 9)} | {Bare(id=0)} for first in (1, 1, 2)),),
        (sqlite_row("1 id, 0 paid"), sqlite_row("1 id, 5 paid"), sqlite_row("2 id, 0 paid")),
        (CrmClient("a"), CrmClient("b"), CrmClient("a", tenant="bob")),
        (logging.getLogger("a"), logging.getLogger("b"), Bare()),
        (Mailer("a", "t1", [], "m1"), Mailer("b", "t2", [1], "m2"), Bare()),
    ],
)
def test_an_argument_is_told_by_which_it_is_and_not_by_how_it_is(guard, one, same, other):
    assert replays(guard, (use, one), (use, same))
    assert not replays(guard, (use, one), (use, other))


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        (Account("ada").charge, Account("ada", "new", 3, {1: 2}).charge, Account("bob").charge),
        (Account(Bare(id=1)).charge, Account(Bare(id=1)).charge, Account(Bare(id=2)).charge),
        [Account(Bare(name=name, seed=uuid.uuid4().int)).charge for name in ("ada", "ada", "bob")],
        (Account("ada").charge, Savings("ada").charge, Savings("bob").charge),
        [Account(CrmClient(name, tenant)).charge for name, tenant in ("at", "bt", "au")],
        (Mailer("a", "t1", [], "m1").send, Mailer("b", "t2", [1], "m2").send, Account("").charge),
        [declared(Account(name).refund) for name in ("ada", "ada", "bob")],
        [declared(partial(pay, name, token=uuid.uuid4().hex)) for name in ("ada", "ada", "bob")],
        [declared(partial(pay, "ada", amount=amount)) for amount in (1, 1, 2)],
    ],
)
def test_a_tool_is_told_by_what_it_is_bound_to(guard, one, same, other):
    assert replays(guard, (one,), (same,))
    assert not replays(guard, (one,), (other,))


def service(class_name, **attributes):
    """Its constructor requires each of them."""
    methods = {"send": lameduck.tool("mail")(lambda self: None), "__module__": __name__}
    return make_dataclass(class_name, attributes, namespace=methods, eq=False)(**attributes)


@pytest.mark.parametrize(
    ("class_name", "name", "values"),
    [
        ("Exporter", "path", ("a.csv", "b.csv")),
        ("Exporter", "name", ("export-3fa1c09e", "export-41d7b2aa")),
        ("Worker", "name", ("host-a", "host-b")),
        ("BillingService", "id", (1, 2)),
        ("Billing", "run_id", ("a", "b")),
        ("Billing", "attempt", (1, 2)),
        ("Billing", "since", (1.5, 2.5)),
        ("Gateway", "fail_on", ("b", "never")),
        ("Gateway", "backend", (Bare(left=1), Bare(left=9))),
        ("Vault", "master", ("hunter2", "hunter3")),
    ],
)
def test_a_service_is_not_told_by_how_it_is_set_up(guard, class_name, name, values):
    one, same = (service(class_name, tenant="ada", **{name: value}) for value in values)
    other = service(class_name, tenant="bob", **{name: values[0]})
    assert replays(guard, (one.send,), (same.send,))
    assert not replays(guard, (one.send,), (other.send,))


class Report:
    __slots__ = ("id", "pages", "path")

    def __init__(self, path, pages=0, id=0):
        self.path, self.pages, self.id = path, pages, id


def test_a_record_is_not_told_by_its_temporary_folder_or_by_what_steps_filled_in(guard):
    @lameduck.tool("docs")
    def add_page(report):
        report.pages, report.id = report.pages + 1, 7

    for report in (Report("/tmp/tmpa1b2c3d4/a.pdf"), Report("/tmp/tmpz9y8x7w6/a.pdf")):
        with guard.run("paging") as run:
            run.step("once", add_page, report)
            run.step("twice", add_page, report)
    assert report.pages == 0
    a, b, other = (Report(f"/tmp/{path}", id=None) for path in ("x/a", "y/a", "x/b"))
    assert replays(guard, (use, a), (use, b))
    assert not replays(guard, (use, a), (use, other))


def test_no_guess_at_a_secret_in_an_object_can_be_tested_without_the_key():
    def ending(**bound):
        return objects.ending(None, bound, "salt", UNDECLARED, KnownSecrets())

    assert ending(self=service("Vault", master="hunter2", pin="1234").send) == ""
    assert ending(auth=Bare(value="hunter2")) == ""
    assert "~" in ending(login=Bare(pin="1234"))
    assert "~" in ending(password=Bare(value="hunter2"))
    assert "~" in ending(login=Bare(password=Bare(value="hunter2")))


def test_a_refusal_names_what_differs_and_a_declaration_lifts_it(guard):
    make(guard, "declared", declared(Account("ada").refund))
    with pytest.raises(lameduck.Refused, match=r"self\.holder.*credentials=\['self'\]"):
        make(guard, "declared", declared(Account("bob").refund))
    make(guard, "declared", declared(Account("bob").refund, credentials="self"))


def test_what_the_run_changed_is_not_compared(guard):
    renamed = []

    @lameduck.tool("docs")
    def rename(page):
        page.title += "!"
        renamed.append(page.title)

    page = Bare(title="a")
    for given in (page, page, Bare(title="a")):
        with guard.run("renaming") as run:
            run.step("once", rename, given)
            run.step("twice", rename, given)
    assert renamed == ["a!", "a!!"]


def test_a_step_from_before_objects_were_told_apart_is_replayed(guard, monkeypatch):
    account = Account("ada")
    with monkeypatch.context() as earlier:
        earlier.setattr(objects, "ending", lambda *_: "")
        make(guard, "old method", account.charge)
        make(guard, "old argument", use, Bare(id=1))
    make(guard, "old method", account.charge)
    make(guard, "old argument", use, Bare(id=1))
    assert account.charges == 1


def test_a_row_is_told_by_its_primary_key(guard):
    import sqlalchemy
    from sqlalchemy import orm

    class Base(orm.MappedAsDataclass, orm.DeclarativeBase): ...

    class Customer(Base):
        __tablename__ = "customers"
        code: orm.Mapped[int] = orm.mapped_column(primary_key=True, init=False)
        name: orm.Mapped[str]

    Base.metadata.create_all(engine := sqlalchemy.create_engine("sqlite://"))
    with orm.Session(engine) as database:
        ada, twin = Customer("ada"), Customer("ada")
        assert not replays(guard, (use, ada), (use, Customer("bob")))
        make(guard, "new row", use, ada)
        database.add_all([ada, twin])
        database.commit()
        assert not replays(guard, (use, ada), (use, twin))
        make(guard, "saved row", use, ada)
        ada.name = "Ada"
        database.commit()
        make(guard, "new row", use, ada)
        make(guard, "saved row", use, ada)
    engine.dispose()
