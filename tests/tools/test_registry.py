import pytest

from kernos import ArgumentDeriver, ConfigError, Reach, Refused, register_deriver
from kernos.config import load
from kernos.tools.template import TemplateDeriver


def template_scopes(template, **args):
    return TemplateDeriver(template=template).derive(args, False, None).scopes


def test_a_template_gives_a_scope_for_each_value():
    assert template_scopes("mail:to:{to}", to=["a", 7, "a"]) == ("mail:to:a", "mail:to:7")
    assert template_scopes("git:repo:{org}/{name}", org="{name}", name="x") == ("git:repo:{name}/x",)


@pytest.mark.parametrize(
    ("template", "value", "reason"),
    [
        *(("a:b:{x}", value, "args_invalid") for value in (None, [], True, 1.5, {"y": 1}, [["y"]])),
        *(("a:b:{x}", value, "scope_underivable") for value in ("", "y*", "y:z", "y\n")),
        ("fs:path:/homes/{x}", "../etc", "scope_underivable"),
        ("http:host:{x}.api.example", "evil.test/", "scope_underivable"),
        ("a:b:{x}", list(range(10_001)), "request_too_large"),
    ],
)
def test_a_template_value_that_could_change_the_scopes_meaning_is_refused(template, value, reason):
    with pytest.raises(Refused, match=reason):
        template_scopes(template, x=value)


def test_a_deriver_from_python_is_used_and_its_faults_deny(new_site):
    class Bucket(ArgumentDeriver):
        system: str = "s3"

        def reach(self, value, writes):
            return Reach((f"{self.system}:bucket:{value.split('/')[2]}",))

    register_deriver("bucket", Bucket)
    site = new_site(tools={"s3.get": {"writes": False, "scopes": [{"from": "bucket", "arg": "uri"}]}})
    token = site.token(tools=["s3.get"], scopes=["s3:bucket:logs"])
    with site.kernel() as kernel:
        reasons = [kernel.decide(token, "s3.get", {"uri": uri}).reason for uri in ("s3://logs/a", "s3://hr/a", "x")]
    assert reasons == ["within_remit", "scope_not_granted", "scope_underivable"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("polices: [x]", "polices: unknown key"),
        ("keys: [b.pub]", "'keys' is given twice"),
        ("store: ${KERNOS_UNSET}", "store: the environment variable KERNOS_UNSET"),
        ("store: mysql://u:hunter2@db/x", "store: expected a SQLite file"),
        ("tools: {a.b: {scopes: none}}", r"tools\.a\.b\.writes: required"),
        ("tools: {a.b: {writes: false}}", "scopes: none"),
        ("tools: {a.b: {writes: false, scopes: []}}", "scopes: none"),
        ("tools: {ab: {writes: false, scopes: none}}", "connector.name"),
        ("tools: {a.b: {writes: false, scopes: [{from: link, arg: u}]}}", "no deriver is called 'link'"),
        ("tools: {a.b: {writes: false, scopes: [{from: sql, arg: q}]}}", r"scopes\.0\.dialect: required"),
        ("tools: {a.b: {writes: false, scopes: none, args: {type: text}}}", "args: not a usable JSON Schema"),
        ("tools: {a.b: {writes: false, scopes: [{from: template, template: 'a:{b}'}]}}", "system:kind:key"),
        (
            "tools: {a.b: {writes: false, redact: {pii: [e]}, scopes: [{from: sql, arg: q, dialect: sqlite}]}}",
            "data_classes",
        ),
        ("data_classes: {pii: [customers]}", r"data_classes\.pii\.0: expected system:kind:key"),
        ("data_classes: {pii: ['fs:path:/data/hr/']}", "absolute path"),
        ("tools: [", r"kernos\.yaml:\d: not valid YAML"),
    ],
)
def test_a_configuration_error_names_the_file_the_key_and_the_fix(tmp_path, text, message):
    (tmp_path / "kernos.yaml").write_text(f"keys: [a.pub]\n{text}\n")
    with pytest.raises(ConfigError, match=message) as caught:
        load(tmp_path / "kernos.yaml")
    assert str(tmp_path / "kernos.yaml") in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_saved_on_windows_is_the_same(tmp_path, encoding):
    text = "keys: [clé.pub]\n\ntools:\n  a.b: {writes: false, scopes: none}\n"
    (tmp_path / "clean.yaml").write_text(text)
    (tmp_path / "saved.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert vars(load(tmp_path / "saved.yaml")) == vars(load(tmp_path / "clean.yaml"))


@pytest.mark.parametrize("table", ["public.customers", "Customers"])
def test_a_data_class_that_would_miss_its_table_is_an_error(new_site, table):
    site = new_site(data_classes={"pii": [f"sql:table:{table}"]})
    with pytest.raises(ConfigError, match=r"data_classes\.pii.*as sql:table:customers"):
        site.kernel()
    site.configure(data_classes={"pii": [f"sql:table:{table}", "sql:table:customers"]})
    site.kernel().close()


def test_a_data_class_that_names_a_file_and_not_its_folder_is_an_error(new_site):
    site = new_site()
    (site.files / "people.csv").touch()
    site.configure(data_classes={"pii": [f"fs:path:{site.files}/people.csv"]})
    with pytest.raises(ConfigError, match=f"as fs:path:{site.files};"):
        site.kernel()
