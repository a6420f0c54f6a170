"""What a handler is given on each try, and what it may do to its own draft."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from secrets import token_hex
from uuid import UUID, uuid4

import msgspec
import pytest
from pydantic import BaseModel, Field, SecretStr

import lameduck
from lameduck import Lifecycle, NothingHappened, Operator
from lameduck.drafts import admitting, erasing
from tests.lifecycle.enquiry import NOTE, lifecycle, refusal
from tests.lifecycle.test_peoples_data import held_by


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(erasing, "LONGEST_WAIT", 0)
    monkeypatch.setattr(admitting, "LONGEST_WAIT", 0)


def test_a_handler_erases_its_owner(enquiry):
    closing, _ = enquiry.open(), enquiry.open()
    kept = enquiry.v1.open("bob", NOTE)
    enquiry.script = [lambda: enquiry.life.erase("ada")]
    erased = enquiry.v1.complete("ada", closing)
    assert (erased.drafts, erased.unknown) == (2, ())
    with refusal("NOT_FOUND"):
        enquiry.v1.complete("ada", closing)
    assert enquiry.life.drafts("bob") == [kept]
    assert enquiry.counts() == {"opened": 2, "open": 1, "completed": 1}
    with Operator(enquiry.store) as operator:
        assert operator.verify().problems == []


def test_it_may_do_so_in_a_pool(quick):
    with ThreadPoolExecutor(1) as pool:
        quick.script = [lambda: pool.submit(quick.life.erase, "ada").result().drafts]
        assert quick.v1.complete("ada", quick.open()) == 1


def test_an_async_handler_may_too(tmp_path):
    async def close_account(draft):
        return (await asyncio.create_task(life.erase(draft.owner))).drafts

    async def work():
        return await v1.complete("ada", (await v1.open("ada", {})).id)

    with lameduck.AsyncLifecycle(tmp_path / "store.db") as life:
        v1 = life.contract("closing", 1, {}, complete=close_account)
        assert asyncio.run(work()) == 1


def test_a_handler_is_refused_a_change_to_its_own_draft(quick):
    def handler():
        with refusal("OUTCOME_UNKNOWN") as caught:
            quick.v1.update("ada", draft, NOTE)
        return caught.value.message

    draft, quick.script = quick.open(), [handler]
    assert "its own handler" in quick.v1.complete("ada", draft)


@dataclass
class Line:
    sku: str
    id: UUID = field(default_factory=uuid4)


@dataclass
class Order:
    lines: list[Line]
    id: UUID = field(default_factory=uuid4)


class OrderStruct(msgspec.Struct, rename="camel"):
    lines: list[Line]
    order_id: UUID = msgspec.field(default_factory=uuid4)


class OrderModel(BaseModel):
    lines: list[Line]
    id: UUID = Field(default_factory=uuid4, alias="orderId")
    words: SecretStr = Field(default_factory=lambda: SecretStr(f"maple {token_hex()}"))


@pytest.mark.parametrize(
    ("shape", "driver"), [(Order, "sync"), (OrderStruct, "sync"), (OrderModel, "async")]
)
def test_a_factorys_default_is_the_same_on_each_try(shape, driver, store_url, clock):
    got, given = [], {"lines": [{"sku": "a"}, {"sku": "b"}]}

    def handler(draft):
        got.append(draft.value)
        raise TimeoutError

    def attempt():
        with pytest.raises(TimeoutError):
            v1.complete("ada", draft.id)
        operator.resolve(draft.id, "complete", happened=False)

    with lifecycle(store_url, clock, driver) as life, Operator(store_url, clock=clock) as operator:
        v1 = life.contract("order", 1, shape, complete=handler)
        draft = v1.open("ada", given)
        attempt()
        attempt()
        assert v1.resume("ada", draft.id).payload == given
        v1.update("ada", draft.id, {"lines": [{"sku": "c"}]})
        attempt()
        assert got[0] == got[1] and got[2].lines[0].id != got[0].lines[0].id
        assert getattr(got[1], "model_fields_set", {"lines"}) == {"lines"}
        assert b"maple" not in held_by(store_url) and operator.verify().problems == []
        life.erase("ada")
        assert str(got[2].lines[0].id).encode() not in held_by(store_url)


class Upload(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    salt: bytes = Field(default_factory=lambda: b"\xff\xfe")
    facts: dict[str, object] = Field(default_factory=lambda: {"day": date(2030, 1, 1)})


def test_a_default_that_json_would_change_is_made_anew(tmp_path):
    got = []

    def handler(draft):
        got.append(draft.value)
        raise NothingHappened

    with Lifecycle(tmp_path / "store.db") as life:
        v1 = life.contract("upload", 1, Upload, complete=handler)
        draft = v1.open("ada", {})
        for _ in range(2):
            with pytest.raises(NothingHappened):
                v1.complete("ada", draft.id)
    assert got[0] == got[1]
