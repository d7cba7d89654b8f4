import re

import pytest
import yaml

from kernos.config import load
from kernos.errors import ConfigError

NOTHING = {"writes": False, "scopes": "none"}


def write(site, files):
    for name, content in files.items():
        file = site.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return site


def team(name):
    """A tool, and a policy that refuses it by a fact from the team's own `facts.py`."""
    settings = {
        "tools": {f"{name}.get": NOTHING},
        "policies": ["rules"],
        "always": [f"teams.{name}"],
        "data": {"teams": {name: 1}},
        "facts": {name: {"before": [f"{name}.get"], "function": "team_facts:who", "schema": {"type": "string"}}},
    }
    rule = f'{{"reason": "seen", "detail": input.facts.{name}}} if input.call.tool == "{name}.get"'
    return {
        f"teams/{name}/kernos.yaml": settings,
        f"teams/{name}/team_facts.py": f"def who(call, facts):\n    return 'from {name}'\n",
        f"teams/{name}/rules/p.rego": f"package kernos.policies.teams.{name}\n\ndeny contains {rule}\n",
    }


def test_each_teams_paths_start_at_its_own_file(new_site):
    site = write(new_site(include=["teams/*/kernos.yaml"]), team("hr") | team("ops"))
    with site.kernel() as kernel:
        token = site.token(tools=["*"], scopes=["hr:*", "ops:*", "clock:*"])
        assert [kernel.decide(token, f"{name}.get", {}).detail for name in ("hr", "ops")] == ["from hr", "from ops"]
        assert kernel.decide(token, "clock.now", {}).allowed
        assert kernel.config.data == {"teams": {"hr": 1, "ops": 1}}


def test_files_are_read_once_in_order_as_people_save_them(new_site, monkeypatch):
    monkeypatch.setenv("MORE", "more")
    site = new_site(always=["top"], include=["${MORE}/*.yaml", "shared.yaml"])
    files = {
        "more/a.yaml": {"include": ["../shared.yaml", "*.yaml"], "always": ["a"]},
        "more/b.YAML": "\ufeffalways: [b, '${MORE}']\r\ntools:\r\n",
        "more/.draft.yaml": "[",
        "shared.yaml": {"always": ["shared"], "tools": {"shared.get": NOTHING}, "store": "there.db"},
    }
    config = load(write(site, files).config)
    assert config.always == ("top", "a", "shared", "b", "more")
    assert (config.store.name, "shared.get" in config.tools, "clock.now" in config.tools) == ("there.db", True, True)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ({"tools": {"a.get": NOTHING}}, "tools.a.get"),
        ({"facts": {"seen": {"before": ["*"], "history": {"tools": ["*"]}}}}, "facts.seen"),
        ({"data_classes": {"pii": ["sql:table:people"]}}, "data_classes.pii"),
        ({"data": {"limits": {"most": [5]}}}, "data.limits.most"),
        ({"store": "a.db"}, "store"),
        ({"approvals": {"max_pending": 2}}, "approvals"),
    ],
)
def test_a_name_that_is_defined_twice_is_an_error_with_both_files(new_site, content, name):
    site = write(new_site(include=["a.yaml", "b.yaml"]), {"a.yaml": content, "b.yaml": content})
    with pytest.raises(ConfigError, match=rf"^{re.escape(name)} is defined in both \S+/a\.yaml and \S+/b\.yaml"):
        load(site.config)


@pytest.mark.parametrize(
    ("include", "files", "told"),
    [
        (
            "a.yaml",
            {"a.yaml": {"include": ["kernos.yaml"]}},
            r"cycle.*kernos.yaml includes \S+a.yaml includes \S+nos.yaml",
        ),
        ("kernos.yaml", {}, "a cycle"),
        ("a.yaml", {}, "a.yaml is no file"),
        ("policies", {}, "for a folder"),
        ("taems/*.yaml", {}, "matches no file"),
        ("teams/*.yaml", {"teams/a.yml": {"always": []}}, "matches no file"),
        ({"a": 1}, {}, "expected a list"),
        ("a.yaml", {"a.yaml": ""}, "a.yaml: expected `key: value`"),
        ("a.yaml", {"a.yaml": {"tools": {"a.get": {"scopes": "none"}}}}, r"a.yaml: tools.a.get.*writes"),
        ("a.yaml", {"a.yaml": {"store": "${NOT_SET}"}}, "a.yaml: store: the environment variable NOT_SET"),
        ("a.yaml", {"a.yaml": {"engine": "http://127.0.0.1:1"}}, "`policies` would have no effect"),
        ("0.yaml", {f"{n}.yaml": {"include": f"{n + 1}.yaml"} for n in range(30)}, "20 deep"),
    ],
)
def test_a_bad_include_is_an_error_that_names_its_cause(new_site, include, files, told):
    with pytest.raises(ConfigError, match=told):
        load(write(new_site(include=include), files).config)


def test_a_folder_may_wait_for_its_first_file(new_site):
    assert load(write(new_site(include=["teams/*.yaml"]), {"teams/README.md": "hello"}).config).keys


def test_a_fact_may_use_one_of_an_earlier_file_only(new_site):
    first = {"facts": {"a": {"before": ["*"], "history": {"tools": ["*"]}}}}
    second = {"facts": {"b": {"before": ["*"], "lookup": {"tool": "x.y", "args": {"n": "{facts.a.count}"}}}}}
    site = write(new_site(include=["1.yaml", "2.yaml"]), {"1.yaml": first, "2.yaml": second})
    assert list(load(site.config).facts) == ["a", "b"]
    site.configure(include=["2.yaml", "1.yaml"])
    with pytest.raises(ConfigError, match="facts: b uses the fact a"):
        load(site.config)


def test_no_call_reaches_an_included_file_or_puts_one_where_a_pattern_looks(new_site):
    site = new_site(include=["../files/one.yaml", "../files/teams/*/kernos.yaml"])
    write(site, {"../files/one.yaml": {"always": []}, "../files/teams/hr/kernos.yaml": {"always": []}})
    (site.files / "far").mkdir()
    (site.files / "teams/linked").symlink_to(site.files / "far")
    with site.kernel() as kernel:
        token = site.token(scopes=[f"fs:path:{site.files}/*"])

        def allowed(tool, *names):
            return [kernel.decide(token, tool, {"path": f"{site.files}/{name}"}).allowed for name in names]

        assert not any(allowed("fs.read", "one.yaml", "teams/hr/kernos.yaml"))
        assert not any(allowed("fs.write", "one.yaml", "teams/new/kernos.YAML", "teams/new", "far/kernos.yaml"))
        assert all(allowed("fs.write", "two.yaml", "teams/hr/notes.yaml", "teams/hr/work/kernos.yaml", "far/a"))


def test_a_recipe_sees_the_entries_of_included_files(new_site):
    site = new_site(include=["mail.yaml"])
    write(site, {"mail.yaml": {"tools": {"mail.send": {"writes": True, "scopes": "none"}}}})
    recipe = next(name for name in site.run("policy", "recipes").stdout.split() if "rate" in name)
    done = site.run("policy", "new", "team.rate", "--from", recipe)
    assert done.returncode == 0, done.stderr
    assert "mail.send" not in yaml.safe_load(site.config.read_text())["tools"] and load(site.config).facts
