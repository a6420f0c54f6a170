"""The search for secrets skips ahead, and must find what a search at every place finds."""

import random

from lameduck.core.secrets import texts

WORDS = [
    *texts.HINTS,
    *sorted(texts._STARTS),
    *("Bearer ", "AKIA", "AIza", "eyJ", "SG.", "PRIVATE KEY-----", "-----END", "/bot12:"),
    *("hooks.slack.com/services/", "--user ", " -p", " -a ", "identified by '", "--password"),
    *("api_key", "Token", "pin", "sig", "Cookie", "İ", "é", "--", '": "', '", "', '\\"', " = "),
    *("ABCDEFGHIJ0123456789", "abcdefghij0123456789abcdefghijklmnop") * 8,
    *" \n=:>,\"'\\@&?/.-" * 5,
]


def test_skipping_ahead_finds_the_same_secrets(monkeypatch):
    chance = random.Random(19)
    lengths = [400 if number % 100 == 0 else chance.randint(1, 14) for number in range(3000)]
    samples = ["".join(chance.choices(WORDS, k=length)) for length in lengths]
    found = list(map(texts.spans, samples))
    assert sum(map(bool, found)) > 300

    monkeypatch.setattr(texts, "_matches", lambda pattern, text, _: pattern.finditer(text))
    monkeypatch.setattr(
        texts,
        "_present",
        lambda words, text: words if words is texts._STARTS else filter(text.__contains__, words),
    )
    assert found == list(map(texts.spans, samples))
