"""A cookie that the server replaces may be another user's from then on."""

from hashlib import sha256

import pytest

from lameduck.effects.blocking import drive
from lameduck.runs.proxied.renewals import Renewals
from lameduck.store.store import Store
from tests.privacy.test_arguments import jwt
from tests.proxy.harness import TOOLS, code, tool, words
from tests.proxy.web import Visitor

GUEST = sha256(b"guest").hexdigest()


class User(Visitor):
    def __init__(self, shop, url, era="modern", token=None, cookie=GUEST):
        super().__init__(url, era, token)
        self.shop = shop
        self.headers["Cookie"] = f"session={cookie}"
        self.greet()

    def is_given(self, cookie, name="look", **arguments):
        cookie = cookie if len(cookie) > 20 else sha256(cookie.encode()).hexdigest()
        self.shop.change(calls={name: {"http": [200, {"Set-Cookie": f"session={cookie}"}]}})
        assert words(self.call(name, **arguments)) == "done"
        self.shop.change(calls={})
        self.headers["Cookie"] = f"session={cookie}"

    def leaves_notes(self):
        self.guard("hand_off", notes="Ada's own notes")
        assert self.sees_notes()

    def sees_notes(self):
        return "Ada's" in words(self.guard("status"))


@pytest.fixture
def url(shop, site):
    shop.change(tools=[*TOOLS, *map(tool, ["login", "switchAccount", "connect"])])
    return shop.listen(site.url)


@pytest.mark.parametrize("token", [None, "Bearer shared"])
def test_guests_who_sign_in_are_different_callers(shop, url, era, token):
    ada, bob = User(shop, url, era, token), User(shop, url, era, token)
    ada.is_given("ada 1", "login"), bob.is_given("bob 1", "login")
    ada.leaves_notes()
    ada.is_given("ada 2"), bob.is_given("bob 2")
    assert ada.sees_notes() and not bob.sees_notes()


def test_whoever_signs_in_next_shares_holds_and_no_notes(shop, url):
    user = User(shop, url)
    user.is_given(jwt(sub="ada", exp=1))
    lost = {"do": {"http": [502, {}]}}
    assert code(user.call("send", **lost)) == "OUTCOME_UNKNOWN"
    for cookie, name, arguments in [
        (jwt(sub="bob", exp=1), "look", {}),
        ("cy", "switchAccount", {}),
        ("di", "connect", {"password": "hunter2"}),
    ]:
        user.leaves_notes()
        user.is_given(cookie, name, **arguments)
        assert not user.sees_notes(), name
    assert code(user.call("send", **lost)) == "OUTCOME_UNKNOWN"
    assert len(shop.calls("send")) == 1


def test_a_hold_outlasts_a_cookies_first_replacement(shop, url):
    user, lost = User(shop, url), {"do": {"http": [502, {}]}}
    assert code(user.call("send", **lost)) == "OUTCOME_UNKNOWN"
    user.is_given("later")
    assert code(user.call("send", **lost)) == "OUTCOME_UNKNOWN"
    assert len(shop.calls("send")) == 1


def test_a_cookie_that_others_have_too_names_none_of_them(store_url):
    known = Renewals(store := Store(store_url), "shop")

    def line(value):
        return drive(known.cookie_line(f"sid={value}"))

    drive(known.replace_cookie("sid=guest", "sid=ada", signs_in=True))
    drive(known.replace_cookie("sid=ada", "sid=guest"))
    assert line("guest") is None
    drive(known.replace_cookie("sid=ada", "sid=expired"))
    drive(known.replace_cookie("sid=bob", "sid=expired"))
    assert line("expired") != line("ada")
    store.close()
