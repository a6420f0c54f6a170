"""An action names what it will change, and is refused if that has changed."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.console.served import text


def later(**span):
    return datetime.now(UTC) + timedelta(**span)


def seen(page):
    return re.search(r'name="seen" value="(\w+)"', page.text)[1]


@pytest.mark.parametrize("name", ["crm.write", "enquiry@1"])
def test_each_form_is_refused_once_someone_else_has_acted(console, name):
    console.finish("order")
    console.contract()
    operator = console.operator
    operator.retire(name, deadline=later(days=9))
    stale = seen(console.get("revoke", name=name))
    operator.revoke(name, reason="theirs")
    before = operator.fingerprint(name)
    for action in ("retire", "revoke", "restore", "cancel"):
        answer = console.post(action, name=name, seen=stale, deadline="+20d", reason="mine")
        assert (answer.status_code, "since you looked" in text(answer)) == (409, True)
        assert seen(answer) == before == operator.fingerprint(name)


@pytest.mark.parametrize("name", ["crm.write", "enquiry@1"])
def test_restoring_and_calling_off_each_leave_the_other_alone(console, name):
    console.finish("order")
    console.contract()
    operator, deadline = console.operator, later(days=9)
    operator.retire(name, deadline=deadline)
    operator.revoke(name)
    assert [operator.restore(name).changed for _ in "12"] == [True, False]
    assert operator.retirement(name).deadline == deadline
    operator.revoke(name)
    assert "Called off" in text(console.post("cancel", name=name))
    assert operator.retirement(name).deadline is None
    assert operator.restore(name).changed


def test_a_completion_that_was_tried_again_is_not_settled_by_an_old_form(console):
    draft = console.lose_a_completion()
    form = console.get("draft", id=draft)
    assert "What its handler raised TimeoutError" in text(form)
    console.operator.resolve(draft, "complete", happened=False)
    with pytest.raises(TimeoutError):
        console.contract().complete("ada", draft)
    answer = console.post("draft", id=draft, outcome="did-not-happen", seen=seen(form))
    assert (answer.status_code, console.operator.draft(draft).status) == (409, "unknown")


def test_a_refusal_names_the_forms_fields_and_not_the_commands_options(local):
    local.finish("order")
    local.contract()
    local.operator.retire("enquiry@1", deadline=later(days=9))
    for answer in [
        local.get("preview", other="maps", deadline="+1d"),
        local.post("revoke", name="crm.write", caller="nobody"),
        local.get("preview", name="enquiry@1", deadline="+9d", cutoff="+1d"),
    ]:
        [label] = re.findall("tick “(.*?)”", text(answer))
        assert (text(answer).count(label), "--" in text(answer)) == (2, False)
