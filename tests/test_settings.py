import pytest

from pytest_convergence import InputError
from pytest_convergence.model.settings import Settings, load_settings
from pytest_convergence.yaml_files import read_yaml


def test_no_file_gives_the_defaults(tmp_path):
    assert load_settings(tmp_path) == Settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_and_pyproject_have_the_same_keys_and_options_win(tmp_path, encoding):
    (tmp_path / "pyproject.toml").write_text("[tool.convergence]\nseeds = 5\narms.a.rounds = 1\n")
    from_toml = load_settings(tmp_path, {"gate": "none", "seeds": None})
    (tmp_path / "pyproject.toml").unlink()
    text = "seeds: 5\r\ngate: promote\r\narms:\r\n  a: {rounds: 1}\r\n"
    (tmp_path / "convergence.yaml").write_bytes(text.encode(encoding))
    assert load_settings(tmp_path, {"gate": "none"}) == from_toml
    assert (from_toml.seeds, from_toml.gate) == (5, "none")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sedes: 3", "Unknown key `sedes`. Did you mean `seeds`"),
        ("metrics: {cost_usd: {max_increse: 1}}", "Did you mean `max_increase`"),
        ("gate: no_regression", "Did you mean `no-regression`"),
        ("metrics: {}\nmetrics: {}", "line 2: `metrics` is given twice"),
        ("max_increase: 1", "belongs under another key"),
        ("scope: everything", r"Choose from `suite`, `tasks`\.$"),
        ("metrics: {a: {better: up}}", r"Choose from `higher`, `lower`\.$"),
        ("metrics: {hallucination: {max: 5}}", "between 0 and 1.*5%"),
        ("{score_range: [1, 5], metrics: {score: {min: 0.8}}}", "between 1 and 5"),
        ("margin: 5", "5% or 0.05"),
        ("{margin: 5%, gate: promote}", "Choose one"),
        ("seeds: 0", ">= 1 - at `seeds`"),
        ("primary: scor", "no direction"),
        ("score_range: [10, 0]", "lower end first"),
        ("arms: {a: 1", "line 1"),
        ("a: " + "[" * 200 + "]" * 200, "levels deep"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "expands to",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "convergence.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(tmp_path)


def test_settings_in_two_places_are_refused(tmp_path):
    (tmp_path / "convergence.yaml").write_text("seeds: 2")
    (tmp_path / "pyproject.toml").write_text("[tool.convergence]\nseeds = 5\n")
    with pytest.raises(InputError, match="Keep one"):
        load_settings(tmp_path)


def test_arms_can_share_params_through_anchors(tmp_path):
    text = "arms:\n  a: &a {x: 1, y: 1}\n  b: &b {<<: *a, y: 2}\n  c: {<<: *b, y: 3}\n"
    (tmp_path / "convergence.yaml").write_text(text)
    assert [params["y"] for params in load_settings(tmp_path).arms.values()] == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("convergence.yml", "seeds: 2"),
        (".convergence.yaml", "seeds: 2"),
        ("pyproject.toml", "[tool.pytest-convergence.metrics]"),
        ("pyproject.toml", "[tool.pytest.convergence]"),
        ("setup.cfg", "[convergence]"),
    ],
)
def test_settings_under_a_near_name_are_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="is not read"):
        load_settings(tmp_path)


def test_a_share_may_be_a_percentage_and_a_margin_chooses_the_gate(tmp_path):
    text = "gate: promote\nmetrics: {hallucination: {max: 5%}}"
    (tmp_path / "convergence.yaml").write_text(text)
    settings = load_settings(tmp_path, {"margin": "2.5%"})
    assert (settings.gate, settings.margin) == ("no-regression", 0.025)
    assert settings.rule("hallucination").max == 0.05


@pytest.mark.parametrize(
    ("typed", "setting", "data"),
    [
        ("no", False, "no"),
        ("false", False, False),
        ("12:30", "12:30", "12:30"),
        ("02134", "02134", "02134"),
        ("2024-01-05", "2024-01-05", "2024-01-05"),
        ("1e-3", 0.001, "1e-3"),
        ("+4930123", 4930123, "+4930123"),
        ("-0.5", -0.5, -0.5),
        ("", None, None),
    ],
)
def test_yaml_retypes_no_value(tmp_path, typed, setting, data):
    file = tmp_path / "values.yaml"
    file.write_text(f"value: {typed}")
    assert [read_yaml(file, as_written=flag)["value"] for flag in (False, True)] == [setting, data]
