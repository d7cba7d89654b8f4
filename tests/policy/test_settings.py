import pytest

from kernos.documents import read_yaml
from kernos.engine.active import ActivePolicy
from kernos.errors import ConfigError
from kernos.policy.loading import bundle_from_folders
from kernos.policy.settings import PolicySettings


def read(folder, text):
    (folder / "kernos.yaml").write_text(text)
    return read_yaml(folder / "kernos.yaml", PolicySettings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("engine: nonsense", "engine: expected sidecar, wasm"),
        ("engine: [1]", "engine: expected sidecar, wasm"),
        ("engine: http://opa.example", "use https"),
        ("engine: http://127.0.0.1.example", "use https"),
        ("engine: https://me:hunter2@opa.example", "use `token`"),
        ("engine: https://opa.example:99999", "engine.url"),
        ("engine: https://opa.example/?a=b", "without a query"),
        ("engine: {url: 'https://opa.example', tokn: hunter2}", "engine.tokn: unknown key"),
        ('engine: {url: "https://opa.example", token: "hunter2\\r\\nHost: x"}', "engine.token: expected printable"),
        ("engine: {url: 'http://localhost', ca_file: ca.pem}", "need an https"),
        ("engine: {url: 'https://opa.example', key_file: k.pem}", "needs `cert_file`"),
        ("engine: https://opa.example\npolicies: [p]", "`policies` would have no effect"),
        ("engine: https://opa.example\nbundle: {name: a, file: b, keys: [k]}", "`bundle` would have no effect"),
        ("data: {a: 1}\nbundle: {name: a, file: b, keys: [k]}", "`data` cannot add"),
        ("bundle: {name: a, file: b, keys: []}", "bundle.keys"),
        ("bundle: {name: ../a, file: b, keys: [k]}", "bundle.name"),
        ("bundle: {name: a, keys: [k]}", "either `file` or `url`"),
        ("bundle: {name: a, keys: [k], url: 'http://b.example/a', token: hunter2}", "use https"),
        ("decision_deadline: 0", "decision_deadline"),
    ],
)
def test_a_wrong_or_contradictory_setting_is_named_and_no_secret_is(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message) as raised:
        read(tmp_path, text)
    assert "hunter2" not in str(raised.value)


def test_own_files_lie_beside_the_configuration_and_tokens_stay_hidden(tmp_path):
    remote = read(tmp_path, "engine: {url: 'https://opa.example', token: hunter2, ca_file: ca.pem}")
    assert remote.own_files() == [tmp_path / "ca.pem"]
    assert "hunter2" not in repr(remote) + remote.model_dump_json()
    signed = read(tmp_path, "bundle: {name: a, file: a.tar.gz, keys: [k.pub]}")
    assert set(signed.own_files()) == {tmp_path / "a.tar.gz", tmp_path / "k.pub"}


def test_an_always_name_that_no_policy_has_stops_the_load(tmp_path):
    with pytest.raises(ConfigError, match=r"no policy is named 'finance-defualt'.*finance-default"):
        ActivePolicy(PolicySettings(always=["finance-defualt"]), {}, tmp_path, print)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"kernos": {"bundle": {"always": []}}}, "only `floor` and"),
        ({"kernos": []}, "only `floor` and"),
        ({"system": {}}, "belongs to OPA"),
        ({"kernos": {"floor": {"credential": []}}}, "unknown key"),
        ({"kernos": {"floor": {"credentials": ".ssh"}}}, "list of strings"),
        ({"limit": float("nan")}, "what JSON can hold"),
        ({"limit": "\ud800"}, "what JSON can hold"),
        ({"limits": {"daily": 2}}, "data file sets data.limits.daily too"),
    ],
)
def test_data_cannot_touch_what_is_not_the_operators(tmp_path, data, message):
    (tmp_path / "data.json").write_text('{"limits": {"daily": 1}}')
    with pytest.raises(ConfigError, match=message):
        bundle_from_folders([tmp_path], data=data)


def test_the_operators_floor_replaces_the_defaults_key_by_key():
    default = bundle_from_folders([])
    changed = bundle_from_folders([], data={"kernos": {"floor": {"system": ["/srv"]}}})
    assert changed.data["kernos"]["floor"] == {**default.data["kernos"]["floor"], "system": ["/srv"]}
    assert changed.revision != default.revision
