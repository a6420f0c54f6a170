"""What a shape calls secret reaches the handler whole, and nobody else."""

import json
import random
from datetime import date

import pydantic
import pytest
from pydantic import BaseModel, Field, Secret, SecretBytes, SecretStr

from lameduck import Lifecycle, Operator
from lameduck.core.drafts import payload, secret_fields
from lameduck.store.values import payloads
from tests.lifecycle.enquiry import lifecycle
from tests.lifecycle.test_peoples_data import held_by

WORDS = "maple otter seven"
HIDDEN = {"type": "string", "format": "password"}


class Safe(BaseModel):
    words: SecretStr


@pydantic.dataclasses.dataclass
class Locker:
    words: SecretStr


class Vault(BaseModel):
    label: str
    first: SecretStr = Field(alias="First")
    raw: SecretBytes
    number: Secret[int]
    day: Secret[date]
    safes: list[Safe]
    spare: dict[str, Locker | None]


VAULT = {
    "label": "attic",
    "First": "maple one",
    "raw": "maple two",
    "number": 918273645,
    "day": "1987-06-05",
    "safes": [{"words": "maple three"}],
    "spare": {"a": {"words": "maple four"}, "b": None},
}


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "store.db")


@pytest.fixture
def life(path, clock):
    with lifecycle(path, clock) as life:
        yield life


@pytest.mark.parametrize("given", [Safe(words=WORDS), Locker(WORDS), {"words": SecretStr(WORDS)}])
def test_a_payload_keeps_what_its_types_mask(given):
    assert payload.encode(given).value == {"words": WORDS}


def test_a_result_does_not():
    assert payload.as_json([Safe(words=WORDS), SecretStr(WORDS)]) == [{"words": "*" * 10}, "*" * 10]


def test_each_secret_type_is_whole_for_the_handler_and_masked_for_an_operator(life, path):
    got = []
    v1 = life.contract("vault", 1, Vault, complete=lambda draft: got.append(draft.value))
    draft = v1.open("ada", Vault(**VAULT), key="k")
    assert draft.payload == VAULT and v1.open("ada", VAULT, key="k").id == draft.id
    v1.update("ada", draft.id, VAULT | {"raw": "maple five"})
    v1.complete("ada", draft.id)
    assert got == [Vault(**VAULT | {"raw": "maple five"})]
    with Operator(path) as operator:
        shown = [operator.draft(draft.id), *operator.export("vault@1", status=["completed"])]
    for text in (held_by(path), repr(shown).encode()):
        assert b"attic" in text
        assert not [one for one in (b"maple", b"918273645", b"1987-06") if one in text]


@pytest.mark.parametrize("words", [WORDS, "back\\slash é maple", "73914"])
def test_a_handlers_error_is_stored_without_them(life, path, words):
    def handler(draft):
        secret = draft.payload["words"]
        raise RuntimeError(f"bad {secret}, {secret!r}, {json.dumps(secret)}")

    v1 = life.contract("safe", 1, Safe, complete=handler)
    draft = v1.open("ada", {"words": words})
    with pytest.raises(RuntimeError):
        v1.complete("ada", draft.id)
    with Operator(path) as operator:
        error = operator.completion(draft.id).error
    assert error == "RuntimeError: bad [masked], '[masked]', \"[masked]\""


def test_a_result_that_quotes_one_is_encrypted(life, path):
    v1 = life.contract("safe", 1, Safe, complete=lambda draft: f"set to {draft.payload['words']}")
    draft = v1.open("ada", {"words": WORDS}).id
    for _ in range(2):
        assert v1.complete("ada", draft, key="k") == f"set to {WORDS}"
    with Operator(path) as operator:
        assert operator.draft(draft).result == "set to [masked]"
    assert b"maple" not in held_by(path)


@pytest.mark.parametrize("old", ["words", "password"])
def test_a_secret_stays_one_under_a_new_name(life, path, old):
    life.contract("safe", 2, {"properties": {"text": {}}}, complete=print)
    v1 = life.contract("safe", 1, Safe if old == "words" else {}, complete=print)
    draft = v1.open("ada", {old: WORDS})
    life.migrate("safe@1", "safe@2", fields={"text": old})
    assert life.export("ada", draft.id).payload == {"text": WORDS}
    assert b"maple" not in held_by(path)


def test_one_that_was_stored_readable_opens_and_is_shown_masked(life, path, monkeypatch):
    v1 = life.contract("safe", 1, Safe, complete=lambda draft: draft.value == Safe(words=WORDS))
    with monkeypatch.context() as earlier:
        earlier.setattr(payloads, "write", lambda body, _: body)
        draft = v1.open("ada", {"words": WORDS})
    with Operator(path) as operator:
        assert operator.draft(draft.id).payload == {"words": "[masked]"}
    assert v1.complete("ada", draft.id) is True


def test_a_schemas_secret_is_found_at_any_depth():
    choose = random.Random(13).choice
    for _ in range(200):
        schema, value, defs = HIDDEN, WORDS, {}
        for depth in range(4):
            defs[f"a/{depth}"] = schema
            schema, value = choose(
                [
                    ({"properties": {"a": schema}}, {"a": value, "b": "plain"}),
                    (
                        {"properties": {"b": {}}, "additionalProperties": schema},
                        {"a": value, "b": 1},
                    ),
                    ({"patternProperties": {"^a": schema}}, {"ab": value, "ba": "plain"}),
                    ({"prefixItems": [{}], "items": schema}, ["plain", value]),
                    ({"anyOf": [{"type": "null"}, schema]}, value),
                    ({"$ref": f"#/$defs/a~1{depth}"}, value),
                ]
            )
        assert secret_fields.by_schema(schema | {"$defs": defs}, value) == {WORDS}


class Safes(pydantic.RootModel[list[Safe]]):
    def __iter__(self):
        return iter(self.root)


class Bank(BaseModel):
    safes: Safes


def test_a_model_may_iterate_in_its_own_way(tmp_path):
    given = {"safes": [{"words": WORDS}]}
    with Lifecycle(tmp_path / "store.db") as life:
        v1 = life.contract("bank", 1, Bank, complete=lambda draft: None)
        assert v1.open("ada", given).payload == v1.open("ada", Bank(**given)).payload == given
