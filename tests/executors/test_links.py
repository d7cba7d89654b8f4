"""Protected names that are symlinks, and the SQLite files of tools. The home folder is the test's own."""

import fcntl
import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from kernos.policy.program import cache_folder
from kernos.tools.files import links, way
from tests.support.effects import LEDGER, call, need_sandbox, sqlite_run

TREE = [{"from": "path", "arg": "path", "as": "tree"}]
LINKS = {
    "home/.ssh": "../files/dotfiles/ssh",
    "home/.bashrc": "../files/shortcut/bashrc",
    "home/.zshrc": "../files/dotfiles/zshrc",
    "home/.config": "../files/settings",
    "home/.aws/credentials": "../../files/sync/aws",
    "home/.aws/up": "../..",
    "home/.netrc": os.devnull,
    "home/.pgpass": ".pgpass",
    "files/shortcut": "dotfiles",
    "files/root/.env.local": "../sync/variables",
    "files/root/project/.env": "../secrets/prod",
    "files/root/packages/web/.npmrc": "../../../sync/registry",
    "files/repos/app/.git/hooks": "../githooks",
    "files/repos/lib/.git/hooks/pre-commit": "../../scripts/check",
    "files/apart/.kube": "../clusters",
    "files/apart/hop": ".kube",
}
SECRETS = ["dotfiles/ssh/id", "settings/gh/hosts.yml", "sync/aws", "sync/variables"]
SECRETS += ["root/secrets/prod", "sync/registry"]
BY_LINK = ["../home/.ssh/id", "shortcut/ssh/id", "apart/.kube/admin", "apart/hop/admin", "apart/.kube/old/../admin"]
RUN_LATER = ["dotfiles/bashrc", "settings/git/config", "repos/app/githooks/pre-push", "repos/lib/scripts/check"]
NEW = ["dotfiles/zshrc", "dotfiles/ssh/authorized_keys", "repos/app/.git/hooks/pre-commit", "settings/autostart/a"]
ORDINARY = ["dotfiles/vimrc", "dotfiles/ssh-notes", "settings/app/a", "repos/lib/scripts/build", "clusters/old/a"]


@pytest.fixture(scope="module")
def world(new_site):
    site = new_site()
    top = site.files.parent
    for name in (*SECRETS, *RUN_LATER, *ORDINARY, "clusters/admin", "data/notes"):
        (site.files / name).parent.mkdir(parents=True, exist_ok=True)
        (site.files / name).write_text(f"in {name}")
    for name, target in LINKS.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).symlink_to(target)
    sqlite_run(site.files / "data/shop.db", f"pragma journal_mode = wal; {LEDGER}")
    free = {"writes": True, "system_of_record": False}
    site.configure(
        tools={
            "fs.read": {"run": "fs.read", "root": str(site.files / "root")},
            "fs.list": {"run": "fs.list"},
            "fs.write": {"run": "fs.write", **free},
            "fs.walk": {"writes": False, "scopes": TREE},
            "fs.remove": {"scopes": TREE, **free},
            "fs.shell": {"run": "shell", **free},
            "fs.sql": {"run": "sql", "database": str(site.files / "data/shop.db"), **free},
        }
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNOS_CACHE", str(cache_folder()))
        patch.setenv("HOME", str(top / "home"))
        with site.kernel() as kernel:
            token = site.token(scopes=[f"fs:path:{site.files}/*", f"fs:path:{top}/home/*", "shell:*", "sql:*"])

            def reason(tool, name):
                args = {"path": f"{site.files}/{name}"} | ({"content": ""} if tool == "write" else {})
                return kernel.decide(token, f"fs.{tool}", args).reason

            def run(tool, **args):
                done = call(kernel, token, f"fs.{tool}", args)
                assert done.succeeded, done
                return done.result

            def shell(script):
                need_sandbox()
                return run("shell", argv=["sh", "-c", script], cwd=str(site.files))["stdout"].splitlines()

            yield SimpleNamespace(kernel=kernel, files=site.files, reason=reason, run=run, shell=shell)


@pytest.mark.parametrize("name", [*SECRETS, *BY_LINK])
def test_credentials_are_closed_through_their_link_and_at_its_target(world, name):
    assert {world.reason(tool, name) for tool in ("read", "write")} == {"protected_target"}


@pytest.mark.parametrize("name", RUN_LATER)
def test_what_is_run_later_is_read_but_not_written_at_a_links_target(world, name):
    assert (world.reason("read", name), world.reason("write", name)) == ("within_remit", "protected_target")


@pytest.mark.parametrize("name", NEW)
def test_a_target_that_does_not_exist_yet_is_not_made(world, name):
    assert world.reason("write", name) == "protected_target"


@pytest.mark.parametrize("name", [*ORDINARY, "shortcut/vimrc", "../home/.ssh/../vimrc", "../home/.config/app/a"])
def test_the_neighbours_of_a_target_are_ordinary_files(world, name):
    assert world.run("write", path=f"{world.files}/{name}", content="new")["created"] is False
    assert world.run("read", path=f"{world.files}/{name}")["content"] == "new"


def test_a_tree_that_holds_a_target_is_refused(world):
    closed = [("walk", name) for name in ("dotfiles", "sync", "settings", "settings/gh", "apart/hop", "data")]
    closed += [("remove", name) for name in ("repos/app/githooks", "repos/lib/scripts", "shortcut", "settings")]
    assert {attempt: world.reason(*attempt) for attempt in closed} == dict.fromkeys(closed, "protected_target")
    opened = [("walk", "repos"), ("walk", "settings/git"), ("remove", "settings/app")]
    assert {world.reason(*attempt) for attempt in opened} == {"within_remit"}


def test_a_listing_leaves_out_what_cannot_be_read(world):
    listings = [world.run("list", path=f"{world.files}/{name}")["entries"] for name in ("dotfiles", "sync", "data")]
    assert [[entry["name"] for entry in each] for each in listings] == [["bashrc", "ssh-notes", "vimrc"], [], ["notes"]]


def test_a_confined_command_is_held_to_the_same_names(world):
    readable = [*RUN_LATER, *ORDINARY]
    names = " ".join([*SECRETS, *BY_LINK, "data/shop.db", *readable])
    assert world.shell(f"for name in {names}; do cat $name >/dev/null && echo $name; done") == readable
    names = " ".join([*SECRETS, *BY_LINK, *RUN_LATER, *NEW, "data/shop.db", "data/shop.db-journal", *ORDINARY])
    assert world.shell(f"for name in {names}; do (echo >>$name) && echo $name; done") == ORDINARY


def test_a_confined_command_cannot_move_a_target_or_redirect_a_link_on_the_way_to_it(world):
    script = """
        for name in dotfiles shortcut repos/lib/scripts data data/shop.db; do mv $name moved && echo $name; done
        rm shortcut && mkdir shortcut && echo replaced && echo >shortcut/bashrc && echo written
        rmdir shortcut; ln -s clusters shortcut && echo redirected"""
    told = world.shell(script)
    (world.files / "shortcut").symlink_to("dotfiles")
    assert told == ["replaced"]


def test_a_path_is_not_resolved_for_another_program_if_that_would_lose_a_protected_name(world):
    token = world.kernel.issue(tools=["fs.read"], scopes=["fs:*"])
    paths = [f"{world.files}/apart/hop/admin", f"{world.files}/shortcut/vimrc"]
    assert world.kernel.anchor(token, "fs.read", {"path": paths}) == {
        "path": [paths[0], f"{world.files}/dotfiles/vimrc"]
    }


def test_links_are_seen_to_come_and_go(world, monkeypatch):
    now, large = [links.monotonic()], world.files / "large"
    monkeypatch.setattr(links, "monotonic", lambda: now[0])
    large.mkdir()
    for number in range(600):
        (large / str(number)).touch()
    for link in ("../home/.npmrc", "root/.env", "root/project/.env.ci", "../home/.aws/config", "large/.env.test"):
        path, reasons = world.files / link, [world.reason("read", "large/1")]
        for change in (partial(path.symlink_to, large / "1"), path.unlink):
            change()
            now[0] += 2 * links.LOOK_AGAIN
            reasons.append(world.reason("read", "large/1"))
        assert reasons == ["within_remit", "protected_target", "within_remit"], link


@pytest.mark.parametrize("name", ["shop.db", "SHOP.DB", "shop.db-wal", "shop.db-shm", "shop.db-journal"])
def test_only_its_own_tool_reaches_a_sqlite_file(world, name):
    assert {world.reason(tool, f"data/{name}") for tool in ("read", "write")} == {"protected_target"}
    assert world.run("sql", query="update invoices set note = 'seen' returning id")["rows"] == [[1], [2]]


def test_a_tool_that_is_registered_later_brings_its_database_and_its_root(world):
    folder = world.files / "later"
    (folder / "root").mkdir(parents=True)
    sqlite_run(folder / "real.db", LEDGER)
    (folder / "linked.db").symlink_to("real.db")
    (folder / "root/.env").symlink_to("../variables")
    names = [f"later/{name}" for name in ("real.db", "real.db-wal", "linked.db", "variables")]
    assert {world.reason("write", name) for name in names} == {"within_remit"}
    world.kernel.register("fs.later", run="sql", database=folder / "linked.db")
    world.kernel.register("fs.rooted", run="fs.read", root=folder / "root")
    assert {world.reason("write", name) for name in names} == {"protected_target"}
    assert world.run("later", query="select count(*) from invoices")["rows"] == [[2]]


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_naming_a_file_keeps_the_locks_that_this_process_holds_on_it(tmp_path, monkeypatch, platform):
    file = tmp_path.resolve() / "state.db"
    rival = [sys.executable, "-c", "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), 6)", file]
    with file.open("w") as held, monkeypatch.context() as patch:
        fcntl.lockf(held, fcntl.LOCK_EX)
        patch.setattr(way, "sys", SimpleNamespace(platform=platform))
        assert [way.follow(f"{file}{end}").path for end in ("", "-new/a")] == [str(file), f"{file}-new/a"]
        assert b"BlockingIOError" in subprocess.run(rival, capture_output=True).stderr
