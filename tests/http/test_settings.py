import subprocess
import sys

import pytest

from lameduck.api.settings import find_settings
from lameduck.errors import SettingsError

TEXT = """\
store = "état/lameduck.db"

[[limits]]
capability = "llm"
calls = 500
per = "1m"

[[probes]]
capability = "crm"
kind = "jwt"
token = "${CRM_TOKEN}"
renews = false

[[responses]]
kind = "quota_exhausted"
codes = ["PLAN_*"]

[notices]
audience = "agents"

[[notices.issuers]]
issuer = "security"
keys = "security.jwks"
capabilities = ["crm/*"]
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LAMEDUCK_SETTINGS", raising=False)

    def load(text, encoding="utf-8"):
        (tmp_path / "lameduck.toml").write_bytes(text.encode(encoding))
        return find_settings()

    return load


def test_paths_are_relative_to_the_file(load, tmp_path, monkeypatch):
    load(TEXT)
    monkeypatch.chdir(tmp_path.parent)
    monkeypatch.setenv("LAMEDUCK_SETTINGS", str(tmp_path / "lameduck.toml"))
    settings = find_settings()
    assert settings.store == str(tmp_path / "état" / "lameduck.db")
    assert settings.notices.issuers[0].keys == str(tmp_path / "security.jwks")
    assert settings.limits[0].calls == 500


@pytest.mark.parametrize("ending", ["\r\n", "\r", "  \n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_file_means_the_same_however_it_was_saved(load, ending, encoding):
    assert load(TEXT.replace("\n", ending), encoding) == load(TEXT)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(load, encoding):
    with pytest.raises(SettingsError, match="Save it as UTF-8"):
        load(TEXT, encoding)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("store", "stor", "key 'stor'. The nearest valid one is 'store'"),
        ("calls", "Calls", r"key 'Calls' in limits\[0\]. The nearest valid one is 'calls'"),
        ("renews", "renew", r"'renew' in probes\[0\]. The nearest valid one is 'renews'"),
        ('kind = "jwt"', 'knd = "jwt"', "'knd' .* nearest valid one is 'kind'"),
        ('"jwt"', '"jwk"', "kind 'jwk' .* nearest valid one is 'jwt'"),
        ("quota_exhausted", "quota", "nearest valid one is 'quota_exhausted'"),
        ("keys", "key", r"'key' in notices.issuers\[0\]. The nearest valid one is 'keys'"),
        ("[[limits]]", "[limits]", r"begin each entry with \[\[limits\]\]"),
        ("calls = ", "calls =\xa0", "line 5.* invisible character"),
        ('"llm"', "\u201cllm\u201d", "straight quotes"),
        ('"1m"', '"minute"', "per is not a duration"),
        ("crm/*", "crm.*", "matches nothing"),
        ("500", "-1", r"limits\[0\].calls"),
        ("renews = false", "", "missing required field `renews`"),
        ('["crm/*"]', '"crm/*"', "Expected `array`"),
        ("état/", "C:\\Users\\", "single quotes"),
        ("état/", "${NOT_SET_ANYWHERE}/", "NOT_SET_ANYWHERE}, which is not set"),
    ],
)
def test_a_mistake_is_named(load, right, wrong, message):
    with pytest.raises(SettingsError, match=message):
        load(TEXT.replace(right, wrong))


def test_a_file_that_was_named_must_exist(tmp_path):
    with pytest.raises(SettingsError, match=r"other\.toml cannot be read"):
        find_settings(tmp_path / "other.toml")


@pytest.mark.usefixtures("load")
def test_with_no_file_no_parser_is_loaded():
    script = (
        "import sys; from lameduck.api.settings import find_settings;"
        "assert find_settings() is None and 'tomllib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
