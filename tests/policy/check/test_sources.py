import pytest

from kernos.errors import ConfigError
from kernos.policy.bundle.data import compose, read_data
from kernos.policy.sources import core_sources, fixture_sources, read_sources, read_tests

POLICY = 'package kernos.policies.a\n\n# Déjà vu\ndeny contains {"reason": "no"} if input.call.writes\n'


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def contents(sources):
    return [(source.path, source.text) for source in sources]


def test_the_core_leaves_the_fixtures_out():
    assert all(source.builtin and "package kernos.testing" not in source.text for source in core_sources())
    assert any("package kernos.call" in source.text for source in core_sources())
    assert any("package kernos.testing" in source.text for source in fixture_sources())


def test_files_as_people_save_them_read_as_clean_ones(tmp_path):
    clean = write(tmp_path / "clean", {"x/a.rego": POLICY, "x/a_test.rego": "package t\n"})
    saved = {"x/a.REGO": "\ufeff" + POLICY.replace("\n", "\r\n"), "x/a_TEST.rego": "package t\r\n", "._a.rego": b"\xff"}
    saved = write(tmp_path / "saved", saved)
    assert contents(read_sources([saved])) == contents(read_sources([clean])) == [("policies/x/a.rego", POLICY)]
    assert contents(read_tests([saved])) == contents(read_tests([clean])) == [("policies/x/a_test.rego", "package t\n")]


def test_each_file_is_read_once_under_a_path_of_its_own(tmp_path):
    one, two = (write(tmp_path / name, {"a.rego": POLICY}) for name in ("one", "two"))
    (one / "loop").symlink_to(one)
    sources = read_sources([one, two, one / "a.rego"])
    assert [source.path for source in sources] == ["policies/a.rego", "policies-2/a.rego"]
    assert [source.origin for source in sources] == [str(one / "a.rego"), str(two / "a.rego")]


def test_a_mounted_config_map_reads_as_a_plain_folder(tmp_path):
    write(tmp_path, {"..2027_01/a.rego": POLICY, "..2027_01/limits/data.json": '{"most": 1}'})
    (tmp_path / "..data").symlink_to("..2027_01")
    for name in ("a.rego", "limits"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    assert contents(read_sources([tmp_path])) == [("policies/a.rego", POLICY)]
    assert read_data([tmp_path]) == {"limits": {"most": 1}}


def test_no_policy_goes_missing_in_silence(tmp_path):
    with pytest.raises(ConfigError, match="nowhere"):
        read_sources([tmp_path / "nowhere"])
    with pytest.raises(ConfigError, match=r"smoke_test\.rego:4: .*never be enforced"):
        read_sources([write(tmp_path / "hidden", {"smoke_test.rego": POLICY})])
    with pytest.raises(ConfigError, match="UTF-8"):
        read_sources([write(tmp_path / "wide", {"a.rego": POLICY.encode("utf-16")})])
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/team").symlink_to("gone")
    with pytest.raises(ConfigError, match="team"):
        read_sources([tmp_path / "linked"])


def test_a_test_may_mention_deny(tmp_path):
    text = "package kernos.policies.a\n\ntest_it if {\n\tdeny == set()\n\tdeny[x]\n}\n"
    assert read_sources([write(tmp_path, {"a_test.rego": text})]) == []


def test_data_is_placed_by_folder(tmp_path):
    files = {"data.json": '\ufeff{"a": {"x": 1}}', "a/b/data.yaml": "1: 2027-01-02\r\n", "c/Data.JSON": "[1]"}
    assert read_data([write(tmp_path, files)]) == {"a": {"x": 1, "b": {"1": "2027-01-02"}}, "c": [1]}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"data.json": '{"a": 1}', "a/data.json": "2"}, "data.a too"),
        ({"data.json": "[1]"}, "must hold an object"),
        ({"data.json": '{"a": 1, "a": 2}'}, "duplicate"),
        ({"data.yaml": "a: !!float nan"}, "data.yaml: data must be what JSON can hold"),
        ({"data.yaml": "a: !!set {b}"}, "found set"),
    ],
)
def test_ambiguous_data_is_refused(tmp_path, files, words):
    with pytest.raises(ConfigError, match=words):
        read_data([write(tmp_path, files)])


def test_a_time_in_a_data_file_is_rfc_3339_as_it_is_under_data(tmp_path):
    data = compose(read_data([write(tmp_path, {"data.yaml": "freeze: 2027-01-04T09:00:00Z"})]), {})
    assert data["freeze"] == "2027-01-04T09:00:00+00:00"
