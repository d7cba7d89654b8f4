import pytest

from kernos import ConfigError
from kernos.config import load
from kernos.documents import load_yaml

DOUBLING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: " + "[" * 200 + "]" * 200, "nests"),
        ("a: &a [*a]", "aliases"),
        (DOUBLING, "aliases"),
        ("tools: [*]", "in quotes"),
        ("a:\n\tb: 1", "spaces"),
        ("keys: ['${KEY:-issuer.pub}']", "default"),
    ],
    ids=lambda value: value[:20],
)
def test_yaml_that_would_be_misread_or_never_end_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError) as caught:
        load(tmp_path / "a.yaml")
    assert cause in str(caught.value).removeprefix(str(tmp_path))


def test_ordinary_aliases_and_numbers_are_read(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {n: [0, -7, 1_000, 0.5, '0123']}\nb: {<<: *a}")
    assert load_yaml(tmp_path / "a.yaml")["b"] == {"n": [0, -7, 1000, 0.5, "0123"]}


def test_codes_that_yaml_once_read_as_other_values_stay_text(tmp_path):
    (tmp_path / "a.yaml").write_text("[NO, on, 0417, 12:30, 1:30.5, 0xAB, true, False]")
    assert load_yaml(tmp_path / "a.yaml") == ["NO", "on", "0417", "12:30", "1:30.5", "0xAB", True, False]
