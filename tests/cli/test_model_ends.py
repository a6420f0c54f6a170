"""Published ends of models are warnings about the models that a store has used."""

import json
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import lameduck
from lameduck.core.rules.model_lists import ends_in_litellm


def day(days):
    return (datetime.now(UTC) + timedelta(days=days)).date().isoformat()


def entry(provider, days=None):
    return {"litellm_provider": provider} | (
        {} if days is None else {"deprecation_date": day(days)}
    )


MODELS = {
    "sample_spec": {"deprecation_date": "date when the model becomes deprecated"},
    "soon": entry("openai", 5),
    "azure/soon": entry("azure", 200),
    "lasting": entry("openai"),
    "azure/lasting": entry("azure", 3),
    "unused": entry("openai", 1),
    "past": entry("openai", -30),
    "groq/hosted": entry("groq", 20),
    "cerebras/hosted": entry("cerebras", 90),
}


def use(shell, *models):
    with shell.guard().run(" ".join(models)) as run:
        for model in models:
            run.step(model, lameduck.tool(f"model/{model}", effect="read")(lambda: "hello"))


def ends(views):
    return {view["capability"]: view["deadline"][:10] for view in views}


@pytest.fixture
def listed(tmp_path):
    (tmp_path / "models.json").write_text(json.dumps(MODELS))
    return str(tmp_path / "models.json")


def test_only_the_models_in_use_are_warned_of_whenever_they_were_first_used(shell, listed):
    use(shell, "soon", "lasting")
    assert ends(shell.json("retire", "--from", listed)["models"]) == {"model/soon": day(5)}
    use(shell, "hosted", "past")  # A model that answers after its date has not ended.

    expected = {"model/soon": day(5), "model/hosted": day(90)}
    assert ends(shell.json("status")["capabilities"]) == expected
    assert "model/soon ends at" in shell("status", "--check", code=1).stdout
    assert "model/soon" in shell("check", "--sunset-within", "30d", code=1).stdout
    assert shell.json("check", "--sunset-within", "2d")["ok"]


def test_a_model_is_known_by_the_name_that_litellm_routes_it_by():
    ends = ends_in_litellm(MODELS)
    assert ends["openai/soon"] == ends["soon"] != ends["azure/soon"]


def test_a_new_list_replaces_the_old_and_may_be_one_providers(local, listed):
    use(local, "soon", "lasting")
    local("retire", "--from", listed)
    learned = local.json("retire", "--from", listed, "--provider", "azure")["models"]
    assert ends(learned) == {"model/lasting": day(3), "model/soon": day(200)}
    assert "provider 'azur'" in local.error("retire", "--from", listed, "--provider", "azur")


def test_a_list_comes_from_a_url(local, listed, tmp_path):
    use(local, "soon")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}"
        assert "model/soon" in local("retire", "--from", f"{url}/models.json").stdout
        assert "HTTP 404" in local.error("retire", "--from", f"{url}/other.json")
        web.shutdown()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<html>", "line 1 column 1"),
        ("[]", "not an object"),
        ('{"mcpServers": {}}', "no entry has"),
        ('{"a": {"deprecation_date": "01/02/2030"}}', "Write it as YYYY-MM-DD"),
    ],
)
def test_a_bad_list_is_refused_and_the_last_one_stays(local, listed, tmp_path, text, cause):
    use(local, "soon")
    local("retire", "--from", listed)
    (tmp_path / "bad.json").write_text(text)
    assert cause in local.error("retire", "--from", str(tmp_path / "bad.json"))
    assert ends(local.json("status")["capabilities"]) == {"model/soon": day(5)}


def test_a_model_ends_only_when_its_last_provider_ends_it():
    assert "x" not in ends_in_litellm({"a/x": entry("a", 1), "b/x": entry("b")})


def test_the_anthropic_sdks_own_table_is_learned_by_using_a_model(local, monkeypatch):
    from anthropic.resources.messages import DEPRECATED_MODELS

    monkeypatch.setitem(DEPRECATED_MODELS, "claude-old", "March 3rd, 2099")
    use(local, "claude-old", "claude-new")
    assert ends(local.json("status")["capabilities"]) == {"model/claude-old": "2099-03-03"}
    monkeypatch.setitem(DEPRECATED_MODELS, "claude-new", "August 1st, 2099")
    assert len(local.json("retire", "--from", "anthropic")["models"]) == 2
