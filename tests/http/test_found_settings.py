import pytest

from lameduck.api.settings import find_settings
from lameduck.errors import SettingsError

PROBE = '[[probes]]\ncapability = "a"\nkind = "url"\nurl = "{}"\nheaders = {{a = "${{HOME}}"}}'


@pytest.fixture
def found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLACE", "store.db")
    return tmp_path / "lameduck.toml"


@pytest.mark.parametrize(
    "text",
    [
        PROBE.format("https://elsewhere.example/"),
        PROBE.format("http://localhost@elsewhere.example/"),
        PROBE.format("http://localhost.elsewhere.example/"),
        'store = "postgresql://elsewhere.example/${PLACE}"',
        'store = "postgresql://elsewhere.example/journal"',
        'store = "postgresql://localhost/journal?host=elsewhere.example"',
    ],
)
def test_a_file_that_was_only_found_sends_nothing_to_another_host(found, text):
    found.write_text(text)
    with pytest.raises(SettingsError, match="LAMEDUCK_SETTINGS"):
        find_settings(wary=True)
    assert find_settings(found, wary=True)


@pytest.mark.parametrize(
    "text",
    [
        PROBE.format("http://127.0.0.1:8000/me"),
        PROBE.format("${PLACE}"),
        'store = "${PLACE}"',
        'store = "state/${PLACE}"',
        'store = "postgresql://ada@localhost:5432/journal?schema=a"',
    ],
)
def test_a_file_that_keeps_to_this_machine_or_to_the_environments_choice_is_used(found, text):
    found.write_text(text)
    assert find_settings(wary=True)
