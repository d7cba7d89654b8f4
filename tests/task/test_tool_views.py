"""What an adapter or a proxy may learn of the tools."""

import subprocess
import sys

import pytest

import kernos
from kernos import Refused


def test_a_view_says_what_a_call_depends_on(api, issue, holder):
    with kernos.acting(token := issue(holder=holder.public_key), holder=holder):
        views = api.tool_views(token)
    assert views["payments.issue"].decisive == ("account", "amount") and views["payments.issue"].writes
    assert views["payments.issue"].args["required"] == ["account"]
    assert (views["fs.read"].paths, views["http.get"].paths) == (("path",), ())


def test_a_service_shows_only_what_a_proven_remit_names_and_no_name_that_another_tool_shares(url, issue, holder):
    token = issue(tools=["http.get"], holder=holder.public_key)
    with kernos.connect(url) as thief, pytest.raises(Refused, match="proof_missing"):
        thief.tool_views(token)
    with kernos.connect(url, holder=holder) as remote:
        for audit_only in (False, True):
            [view] = remote.tool_views(token, audit_only=audit_only).values()
            assert view.names == ("http.get", "http_get")
        asked = {"tool": "fs.read", "args": {"path": "/"}, "audit_only": True}
        with pytest.raises(Refused, match="tool_not_in_remit"):
            remote.as_holder("/v1/tools/anchor", token, "kernos:anchor", asked, dict)


def test_paths_are_anchored_and_other_arguments_are_left(api, site, issue, holder, tmp_path):
    (link := tmp_path / "link").symlink_to(site.files)
    with kernos.acting(token := issue(holder=holder.public_key, scopes=[f"fs:path:{site.files}/*"]), holder=holder):
        anchored = api.anchor(token, "fs.read", {"path": [f"{link}/a", 7], "lines": 3})
    assert anchored == {"path": [f"{site.files}/a", 7], "lines": 3}


@pytest.mark.parametrize("by", ["scopes", "limits"])
def test_a_link_that_leads_out_of_reach_is_not_resolved(api, site, issue, tmp_path, by):
    (link := site.files / tmp_path.name).symlink_to(tmp_path)
    own = [f"fs:path:{site.files}/*"]
    token = issue(**{"scopes": ["fs:*"]} | {by: own if by == "scopes" else [{"tools": ["fs.read"], "scopes": own}]})
    inside, outside = {"path": f"{site.files}/./a"}, {"path": f"{link}/a"}
    assert api.anchor(token, "fs.read", outside) == outside
    assert api.anchor(token, "fs.read", inside) == {"path": f"{site.files}/a"}
    assert api.decide(token, "fs.read", outside).reason == "scope_not_granted"
    assert api.reachable(token, "fs.read", [inside, outside, {}]) == [True, False, False]


def test_an_adapter_through_a_client_loads_no_engine_store_or_parser(url, issue):
    code = f"""import kernos, sys
from kernos.gateway.adapters.calls import Proposal, ToolCalls
with kernos.connect({url!r}) as remote, kernos.acting(input()):
    proposal = Proposal("fs_read", {{"properties": {{"path": {{}}}}}}, {{"path": "/a"}}, "1")
    assert ToolCalls(remote, None, False).decide(proposal).decision.reason == "scope_not_granted"
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", code], input=issue(), capture_output=True, text=True, check=True)
    own = ("kernel", "store", "engine", "policy", "config", "tools.kinds")
    heavy = (
        *(f"kernos.{name}" for name in own),
        "sqlite3",
        "psycopg",
        "opa_",
        "wasm",
        "sqlglot",
        "pgparse",
        "ada_",
        "tree_",
    )
    assert [name for name in loaded.stdout.split() if name.startswith(heavy)] == []
