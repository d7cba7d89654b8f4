import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernos import Kernel, reloading
from kernos.config import load
from kernos.errors import ConfigError, Refused
from kernos.remit.keys import PrivateKey
from tests.support.engines import eventually, running
from tests.support.mcp_client import fickle_site, through_proxy
from tests.support.service import Served, descendants
from tests.support.site import CLAIMS, TOOLS

NOTHING = {"writes": False, "scopes": "none"}
MORE = TOOLS | {"clock.later": NOTHING}
SHUT = 'package kernos.policies.gate\n\ndeny contains {"reason": "%s"} if not input.call.writes\n'


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    for name, seconds in {"LOOK": 0.05, "GRACE": 0, "RETRY": 0.2}.items():
        monkeypatch.setattr(reloading, name, seconds)


def reason(kernel, site, tool="clock.now"):
    return kernel.decide(site.token(), tool, {}).reason


def told(kernel, kind):
    return [event.details() for event in kernel.events(kinds=[kind])]


def test_a_saved_file_is_in_force_without_a_restart(new_site):
    site = new_site({"p.rego": SHUT % "first"}, include=["teams/*.yaml"])
    (site.folder / "teams").mkdir()
    with Kernel.from_config(site.config) as kernel:
        kernel.register("clock.mine", **NOTHING)
        (site.folder / "teams/a.yaml").write_text("tools: {clock.later: {writes: false, scopes: none}}")
        eventually(lambda: reason(kernel, site, "clock.later") == "within_remit")
        assert reason(kernel, site, "clock.mine") == "within_remit"
        site.configure(always=["gate"])
        eventually(lambda: reason(kernel, site) == "first")
        (site.folder / "policies/p.rego").write_text(SHUT % "second")
        eventually(lambda: reason(kernel, site) == "second")
        (site.folder / "teams/a.yaml").unlink()
        eventually(lambda: reason(kernel, site, "clock.later") == "tool_unknown")


def test_remit_keys_are_added_and_withdrawn(new_site):
    site = new_site()
    PrivateKey.generate().write(site.folder / "next")
    with site.kernel() as kernel:
        old = kernel.issue(**CLAIMS)
        site.configure(keys=["issuer.pub", "next.pub"], signing_key="next.key")
        kernel.reload()
        tokens = (old, kernel.issue(**CLAIMS))
        assert [kernel.decide(token, "clock.now", {}).reason for token in tokens] == ["within_remit"] * 2
        site.configure(keys=["next.pub"])
        kernel.reload()
        assert [kernel.decide(each, "clock.now", {}).reason for each in tokens] == ["signature_invalid", "within_remit"]


def test_a_key_is_withdrawn_though_the_rest_of_the_edit_is_refused(new_site):
    site = new_site(include=["teams/*.yaml"])
    top, team = site.config, site.folder / "teams/a.yaml"
    PrivateKey.generate().write(team.parent / "own")
    team.write_text("keys: [own.pub]")
    good = {file: file.read_text() for file in (top, team)}
    site.configure(signing_key="teams/own.key")
    with site.kernel() as kernel:
        tokens = (site.token(), kernel.issue(**CLAIMS))

        def trusted_after(edit):
            for file, text in edit.items():
                file.unlink() if text is None else file.write_bytes(text.encode())
            with pytest.raises(ConfigError):
                kernel.reload()
            return [kernel.decide(token, "clock.now", {}).allowed for token in tokens]

        for edit in [
            {team: "keys: []\ntoolz: 1"},
            {team: "always: [nowhere]"},
            {team: "keys: [not-here-yet.pub]"},
            {team: "\ufeffkeys: []\r\ntools: {a"},
            {team: "tools: {a\nkeys: []"},
            {team: "keys: []\ninclude: [gone.yaml]"},
            {team: None, top: good[top] + "toolz: 1"},
            {top: good[top].replace("include", "inclued")},
            {top: good[top].replace("teams/*.yaml", "gone.yaml")},
        ]:
            assert trusted_after({**good, team: "keys: [own.pub]\ntoolz: 1"}) == [True, True]
            assert trusted_after(good | edit) == [True, False], edit
            assert trusted_after({team: ""}) == [True, False], edit
        team.write_text(good[team])
        top.write_text(good[top])
        kernel.reload()
        for half_saved in ({team: ""}, {team: "keys: [own"}, {top: ""}, {top: None}, {top: "tools: {}"}):
            assert trusted_after(good | half_saved) == [True, True], half_saved


def test_a_withdrawn_bundle_key_signs_no_further_bundle_though_the_edit_is_refused(new_site):
    bundle = {"name": "team", "file": "dist/bundles/team.tar.gz", "keys": ["old.pub", "new.pub"], "poll": 0.05}
    site = new_site(policies=None, bundle=bundle)
    (site.folder / "team.yaml").write_text("name: team\npolicies: [policies]\nalways: [gate]\n")

    def publish(word, key, version):
        shutil.rmtree(site.folder / "dist", ignore_errors=True)
        (site.folder / "policies/p.rego").write_text(SHUT % word)
        assert site.run("bundle", "build", "team.yaml", "--key", key, "--version", version).returncode == 0

    for name in ("old", "new"):
        site.run("bundle", "keygen", name)
    publish("one", "old.key", "50")
    with site.kernel() as kernel:
        site.configure(bundle=bundle | {"keys": ["new.pub"]})
        with pytest.raises(ConfigError, match="not signed by a trusted key"):
            kernel.reload()
        publish("stolen", "old.key", "51")
        eventually(lambda: kernel.policy.status()["refused"])
        assert reason(kernel, site) == "one"
        publish("two", "new.key", "2")
        eventually(lambda: reason(kernel, site) == "two")


def test_keys_and_facts_outlast_the_swap_of_a_config_map(new_site, tmp_path):
    site = new_site(keys=None, include=["teams/*.yaml"], store=str(tmp_path / "state.db"))
    (site.folder / "teams").mkdir()
    (site.folder / "teams/a.yaml").write_text("keys: [../issuer.pub]\nfacts: {a: {before: ['*'], function: 'cm:f'}}")
    (site.folder / "teams/cm.py").write_text("def f(call, facts): return 1")
    (tmp_path / "..data").symlink_to(shutil.copytree(site.folder, tmp_path / "..1"))
    with Kernel(load(tmp_path / "..data/kernos.yaml")) as kernel:
        site.configure(toolz={})
        (tmp_path / "..next").symlink_to(shutil.copytree(site.folder, tmp_path / "..2"))
        (tmp_path / "..next").replace(tmp_path / "..data")
        shutil.rmtree(tmp_path / "..1")
        assert kernel.keyring.keys() == [site.key.public]
        with pytest.raises(ConfigError, match="toolz"):
            kernel.reload()
        assert reason(kernel, site) == "within_remit"
        site.configure(toolz=None, tools=MORE)
        shutil.copy(site.config, tmp_path / "..2")
        kernel.reload()
        assert reason(kernel, site, "clock.later") == "within_remit"


def test_a_template_is_added(new_site):
    site = new_site(include=["policies/*.yaml"])
    with site.kernel() as kernel:
        (site.folder / "policies/a.yaml").write_text("remits: {clock: {tools: [clock.now], scopes: ['clock:*']}}")
        kernel.reload()
        assert kernel.decide(kernel.obtain("clock"), "clock.now", {}).allowed


def test_a_folder_that_is_swapped_through_a_symlink_is_followed(new_site, tmp_path):
    sites = [new_site(), new_site(tools=MORE)]
    (tmp_path / "current").symlink_to(sites[0].folder)
    with Kernel.from_config(tmp_path / "current/kernos.yaml") as kernel:
        (tmp_path / "next").symlink_to(sites[1].folder)
        (tmp_path / "next").replace(tmp_path / "current")
        eventually(lambda: reason(kernel, sites[1], "clock.later") == "within_remit")


def test_a_bad_edit_leaves_the_old_configuration_serving_and_says_so_once(new_site, caplog):
    site = new_site({"p.rego": SHUT % "shut"})
    good = {**site.settings, "tools": MORE}
    edits = [
        ({"toolz": {}}, "toolz: unknown key"),
        ({"keys": ["issuer.pub", "gone.pub"]}, "gone.pub"),
        ({"always": ["gaet"]}, "no policy is named 'gaet'"),
        ({"facts": {"a": {"before": ["*"], "function": "nowhere:f"}}}, "facts.a.function"),
        ({"tools": MORE | {"clock.mine": NOTHING}}, "clock.mine is described already"),
    ]
    with site.kernel() as kernel:
        kernel.register("clock.mine", **NOTHING)
        for edit, why in edits:
            site.settings = good
            site.configure(**edit)
            for _ in range(2):
                with pytest.raises(ConfigError, match=why):
                    kernel.reload()
            assert why in told(kernel, "config.refused")[-1]["why"] and why in caplog.text
            assert (reason(kernel, site), reason(kernel, site, "clock.later")) == ("within_remit", "tool_unknown")
        assert (len(told(kernel, "config.refused")), kernel.reloader.state) == (len(edits), "refused")
        site.configure(tools=MORE)
        kernel.reload()
        assert (reason(kernel, site, "clock.later"), kernel.reloader.state) == ("within_remit", "ok")


def test_the_store_waits_for_a_restart_and_the_rest_does_not(new_site):
    site = new_site()
    with site.kernel() as kernel:
        site.configure(store="other.db", tools=MORE)
        kernel.reload()
        assert (reason(kernel, site, "clock.later"), kernel.reloader.state) == ("within_remit", "needs_restart")
        assert told(kernel, "config.reloaded")[0]["needs_restart"] == ["store"]
    assert not (site.folder / "other.db").exists()


def test_a_new_history_counts_earlier_calls(new_site):
    site = new_site()
    rule = 'deny contains {"reason": "enough"} if {\n\tinput.call.tool == "clock.now"\n\tinput.facts.seen.count >= 2\n}'
    with site.kernel() as kernel:
        assert reason(kernel, site) == "within_remit"
        (site.folder / "policies/p.rego").write_text(f"package kernos.policies.gate\n\n{rule}\n")
        seen = {"before": ["clock.now"], "history": {"tools": ["clock.now"], "per": "all"}}
        site.configure(always=["gate"], facts={"seen": seen})
        kernel.reload()
        assert [reason(kernel, site) for _ in range(2)] == ["within_remit", "enough"]


def test_a_decision_under_way_ends_on_the_configuration_that_it_began_with(new_site):
    site, before = new_site(always=["gate"]), descendants(os.getpid())

    def publish(word, body):
        (site.folder / "slow_facts.py").write_text(f"def fact(call, facts):\n    {body}\n    return '{word}'\n")
        (site.folder / "policies/p.rego").write_text(
            f'package kernos.policies.gate\n\ndeny contains {{"reason": "{word}", "detail": input.facts.{word}}}'
        )
        fact = {"before": ["*"], "function": "slow_facts:fact", "schema": {"type": "string"}}
        site.configure(facts={word: fact}, decision_deadline=60)

    publish("old", "fact.arrived.set(), fact.go.wait(60)")
    with site.kernel() as kernel, ThreadPoolExecutor() as pool:
        import slow_facts

        slow_facts.fact.arrived, slow_facts.fact.go = arrived, go = threading.Event(), threading.Event()
        old_engine = descendants(os.getpid()).keys() - before.keys()
        under_way = pool.submit(kernel.decide, site.token(), "clock.now", {})
        assert arrived.wait(60)
        publish("new", "pass")
        kernel.reload()
        kernel.reloader.tick(False, {})
        later = kernel.decide(site.token(), "clock.now", {})
        go.set()
        assert [(each.reason, each.detail) for each in (under_way.result(), later)] == [("old", "old"), ("new", "new")]
        eventually(lambda: old_engine and not any(map(running, old_engine)))


def test_a_capability_does_not_outlive_its_tool(new_site):
    site = new_site(tools=MORE)
    with site.kernel() as kernel:
        kept, gone = (kernel.decide(site.token(), tool, {}).require() for tool in ("clock.now", "clock.later"))
        site.configure(tools=TOOLS)
        kernel.reload()
        assert kernel.consume(kept, "clock.now", {}).tool == "clock.now"
        with pytest.raises(Refused, match="capability_mismatch"):
            kernel.consume(gone, "clock.later", {})


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_follows_the_files_too(new_site):
    site = new_site()
    with Kernel.from_config(site.config) as kernel:
        if (child := os.fork()) == 0:
            try:
                eventually(lambda: reason(kernel, site, "clock.later") == "within_remit", 30)
                kernel.close()
                os._exit(0)
            finally:
                os._exit(1)
        site.configure(tools=MORE)
        assert os.waitpid(child, 0)[1] == 0


def test_the_manuals_key_rotation_works_on_a_running_gateway(new_site):
    bundle = {"name": "team", "file": "dist/bundles/team.tar.gz", "keys": ["old.pub"], "poll": 0.1}
    site = new_site(policies=None, bundle=bundle)
    (site.folder / "team.yaml").write_text("name: team\npolicies: [policies]\nalways: [gate]\n")

    def publish(word, key):
        (site.folder / "policies/p.rego").write_text(SHUT % word)
        done = site.run("bundle", "build", "team.yaml", "--key", key)
        assert done.returncode == 0, done.stderr

    def trust(*keys):
        count = reloads()
        site.configure(bundle=bundle | {"keys": list(keys)})
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: reloads() > count)

    def reloads():
        with service.store() as database:
            return len(database.read("SELECT 1 FROM events WHERE kind = 'config.reloaded'"))

    for name in ("old", "new"):
        assert site.run("bundle", "keygen", name).returncode == 0
    publish("one", "old.key")
    with Served(site) as service:
        trust("old.pub", "new.pub")
        assert service.decide(site.token())["reason"] == "one"
        publish("two", "new.key")
        eventually(lambda: service.decide(site.token())["reason"] == "two")
        trust("new.pub")
        publish("three", "old.key")
        eventually(lambda: "bundle.refused" in service.log)
        assert service.decide(site.token())["reason"] == "two"


@pytest.mark.slow
def test_every_worker_reloads_on_sighup_and_on_a_change_and_outlives_a_bad_edit(new_site):
    site = new_site()
    with Served(site, "--workers=2") as service, site.kernel() as reader:

        def pids(kind="config.reloaded"):
            return {each["pid"] for each in told(reader, kind)}

        def hang_up_until_both_answer():
            service.process.send_signal(signal.SIGHUP)
            threading.Event().wait(1)
            return len(pids()) >= 2

        eventually(hang_up_until_both_answer)
        workers = pids()
        site.configure(toolz={})
        eventually(lambda: pids("config.refused") == workers)
        health = service.get("/v1/health")
        assert (health.status_code, health.json()["config"]) == (200, "refused")
        assert "kernos_config_refused 1" in service.get("/v1/metrics").text and "toolz" in service.log

        # uvicorn then starts a further worker, as it would in the place of one that died.
        before = service.log.count("toolz")
        service.process.send_signal(signal.SIGTTIN)
        eventually(lambda: service.log.count("toolz") > before + 1, 120)
        assert service.decide(site.token())["reason"] == "within_remit"
        site.configure(toolz=None, tools=MORE)
        eventually(lambda: service.decide(site.token(), tool="clock.later", args={})["reason"] == "within_remit")
        assert all(map(running, workers)) and service.process.poll() is None


def test_the_mcp_gateway_offers_an_added_tool_and_holds_it_to_its_pin(new_site):
    site = fickle_site(new_site)
    tools = site.settings["tools"]
    site.configure(tools={"odd.announce": tools["odd.announce"]})
    with through_proxy(site, site.token(tools=["odd.*"], scopes=["odd:*"]), site.server) as caller:
        assert list(caller.tools()) == ["announce"]
        wrong = {**NOTHING, "mcp": {"pin": "sha256:" + "0" * 64}}
        site.configure(tools={"odd.echo": NOTHING, "odd.surroundings": wrong})
        eventually(lambda: list(caller.tools()) == ["echo"])
        assert "hello" in caller.ok("echo", text="hello")
        assert "tool_unknown" in caller.refused("surroundings")
