"""The search for secrets skips ahead, and must find what a search at every place finds."""

import math
import os
import random
import re

import pytest
from msgspec import json

from lameduck.core.secrets import likely, names, signs, texts
from lameduck.core.secrets.values import hide
from lameduck.store.values import arguments, codec

SAMPLES = int(os.environ.get("SEARCH_SAMPLES", "1200"))
RULES = [rule.pattern for rule in vars(names).values() if hasattr(rule, "pattern")]
# From the rules themselves, so that a name which is added there is tried here.
STEMS = sorted({word for rule in RULES for word in re.findall("[A-Za-z]{2,}", rule)})
VAGUE = "|".join([likely._STRONG, likely._MIDDLING, likely._WEAK, *likely._ENDINGS, likely._CARDS])
VAGUE_STEMS = [*re.findall("[a-z]{2,}", VAGUE), *["x", "Hub", "id", "data", "author"] * 4]
RANDOM = ["ABCDEFGHIJ0123456789", "abcdefghij0123456789abcdefghijklmnop", "é" * 20, "hunter2x"]
TOKENS = [
    *(
        "Zq01MadeUpValue9",
        "aB3_dE5-gH7jK9m_P1qR",
        "0a1b2c3d4e5f6a7b8c9d0e1f2a3b4c5d",
        "a:b",
        "a:b@c",
    ),
    *(
        "5e3c7a90-1b2d-4f6a-8c9e-0d1f2a3b4c5d",
        "t=1, v1=Zq01MadeUpValue9",
        "4242424242424242",
        "737",
    ),
]
WORDS = [
    *texts.HINTS,
    *sorted(texts._STARTS),
    *("Bearer ", "AKIA", "AIza", "eyJ", "SG.", "PRIVATE KEY-----", "-----END", "/bot12:"),
    *("hooks.slack.com/services/", "/api/webhooks/", "--user ", " -p", " -a ", "identified by '"),
    *("api_key", "Token", "pin", "sig", "Cookie", "İ", "é", "--", '": "', '", "', '\\"', " = "),
    *("--password", "\N{NO-BREAK SPACE}", "\x1c", "\t", "\n=", "X-Amz-Signature", " -u "),
    *RANDOM * 4,
    *" \n=:>,\"'\\@&?/.-" * 5,
]
SHAPES = [
    *("x://R:R@h", "://R@", "Bearer R", "basic R", "eyJR.R", "PRIVATE KEY BLOCK-----R", "/bot1:R"),
    *("curl -u a:R", "--user=a:R", "mysql x -pR", "login -p R", "redis-cli -a R", "password 'R"),
    *("a:R@tcp(", "?code=R", "token%3DR", "secret is R", "API key: R", "login a\npassword R"),
    *("echo R | x --password-stdin", "configure set token R", "ntn_R", "jdbc:oracle:thin:a/R@"),
    *(
        "echo 'a:R' | chpasswd",
        "echo R | sudo -S",
        "kinit a <<< R",
        "x -u a -p R!x",
        "ldapadd -w R",
    ),
    *(
        "requirepass R!x",
        'identified by "R"',
        "password := 'R'",
        "secret'] = 'R'",
        ".login('a','R'",
    ),
    *("password').fill('R'", "password\n value: R", 'password" value="R', "password**: R"),
    " set a:token R!x",
    *("curl -b a=R", "curl -b 'a=R'", "AKIAR", "AIzaRR", "\x1cAKIAR"),
    *(
        "?sig=R",
        "key=R",
        "key='R",
        "N=R",
        "N = R",
        "N   =  R",
        "N:    R",
        "N: R",
        '"N": "R"',
        '\\"N\\":\\"R',
        "<N>R",
    ),
    *("'N', 'R'", "--N R", "N\n=R") * 2,
    *("V=T", "?V=T", "V: T", '"V":"T"', "--V T", "V = 'T", "hvs.T", "/key/T", "openssl enc -k T"),
]


class Maker(random.Random):
    def name(self):
        while True:
            name = self.choice(["", "_", "-"]).join(self.choices(STEMS, k=self.randint(1, 3)))
            name = self.choice([name, name, name.upper(), name.title()])
            if names.secrecy(name) or self.random() < 0.05:
                return self.bent(name)

    def vague_name(self):
        words = self.choices(VAGUE_STEMS, k=self.randint(1, 3))
        words = self.choice([words, map(str.title, words)])
        return self.bent(self.choice(["", "_", "-"]).join(words))

    def vague_value(self):
        name, token = self.vague_name(), self.bent(self.choice(TOKENS))
        as_bytes = [{"$": "ascii", "v": text} for text in (name, token)]
        value = self.choice(
            [
                {name: self.choice([token, ['a"', token], {"$": "tuple", "v": ["a", token]}])},
                {name: as_bytes[1]},
                self.choice([[name, token, 1], [f"--{name}", token], as_bytes]),
                dict(self.sample([("name", name), ("value", token), ("a", 1)], 3)),
            ]
        )
        return self.choice([value, {"headers": value}])

    def bent(self, text):
        at = self.randint(0, len(text))
        if self.random() < 0.05:
            return text.replace("k", "\N{KELVIN SIGN}").replace("i", "İ")
        return text[:at] + self.choice([""] * 20 + [*'_-7é $"\n\\.']) + text[at:]

    def text(self):
        words = self.choices(WORDS, k=self.randint(0, 7))
        if self.random() < 0.6:
            fill = {"R": lambda: self.choice(RANDOM), "N": self.name}
            fill |= {"T": lambda: self.choice(TOKENS), "V": self.vague_name}
            shape = re.sub(
                r"(?<!P)R|N|(?<![A-Z])[TV]", lambda found: fill[found[0]](), self.choice(SHAPES)
            )
            words.insert(self.randint(0, len(words)), self.bent(shape))
        return "".join(words)

    def value(self):
        return self.choice(
            [
                self.text,
                self.text,
                self.vague_value,
                self.vague_value,
                lambda: ["-x", *self.text().split(" ")],
                lambda: {self.name(): 1},
                lambda: {"element": self.bent("New password field"), "text": "a"},
                lambda: [self.name(), 1],
                lambda: {"value": 1, self.choice(["name", "Name", "key"]): self.name()},
                lambda: [{"$": self.choice(["ascii", "secret"]), "v": self.name()}, 1],
            ]
        )()


def searched(value):
    found = []
    return hide(value, found), found


@pytest.fixture
def without_shortcuts(monkeypatch):
    def take_away():
        monkeypatch.setattr(signs, "has_sign", lambda body: True)
        monkeypatch.setattr(texts, "_matches", lambda pattern, text, _: pattern.finditer(text))
        patterns = [(pattern, level, [""]) for pattern, level, _ in texts._PATTERNS]
        monkeypatch.setattr(texts, "_PATTERNS", patterns)
        monkeypatch.setattr(texts, "_STARTS", {""})
        monkeypatch.setattr(texts, "_places", lambda word, text: ())

    return take_away


@pytest.mark.parametrize("many", [0, math.inf], ids=["engine", "first values"])
def test_each_secret_leaves_a_sign(monkeypatch, many):
    monkeypatch.setattr(signs, "MANY", many)
    make, secrets = Maker(19), 0
    for _ in range(SAMPLES * 2):
        value = make.value()
        if searched(value)[1]:
            secrets += 1
            assert signs.has_sign(json.encode(value)), value
            assert codec.may_hold_secret(json.encode(value)), value
    assert secrets > SAMPLES * 0.9


def test_skipping_ahead_finds_the_same_secrets(monkeypatch, without_shortcuts):
    monkeypatch.setattr(signs, "LONG", 10)
    make = Maker(20)
    samples = ["\n".join(make.text() for _ in range(make.randint(1, 3))) for _ in range(SAMPLES)]
    samples += [[0] * make.randint(0, 150) + [make.value(), 0] for _ in range(SAMPLES // 20)]
    filler = dict.fromkeys(map(str, range(100)), 0)
    samples += [{"value": 1, **filler, key: make.value()} for key in ["name", "a"] * 20]
    samples += [{"value": 1, **filler, "name": "pin"}, {**filler, make.name(): 1}]
    found = list(map(searched, samples))
    assert sum(bool(secrets) for _, secrets in found) > SAMPLES / 3

    without_shortcuts()
    assert found == list(map(searched, samples))


ORDINARY = {
    "prose": "Dear Ada, the key figures are at https://example.com/7. Please pass them on.\n",
    "code": "def top(items):\n    return sorted(items, key=len)  # The author's token count.\n",
    "log": '10.0.0.1 "GET https://example.com/items?page=2&sort=name" 200 author=ada\n',
    "Russian": "Дорогая Ада, цифры на https://example.com/отчёт\n",
    "base64": "QUJD/aKiA0123456789abcdefgh+AiZa0123456789abcdefghijklmnopqrstuvwxyz",
    "records": [{"key": "A-1", "sort_key": 1, "url": "https://example.com", "to": "a@example.com"}],
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_a_long_ordinary_value_is_not_searched(kind):
    assert codec.plain_arguments({"value": ORDINARY[kind] * 100})


@pytest.mark.parametrize("field", [["cvv", "737"], {"name": "cardNumber", "value": "737"}])
def test_a_label_alone_is_enough_to_hide_its_value(field):
    assert b"737" not in arguments.write({"fields": [field]}).body
