"""Symlinks, hard links, letter case, traversal and mounts, before the decision and after it."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from kernos import Refused
from kernos.executors import execute
from tests.support.effects import call, need_sandbox
from tests.support.entry_points import SECRET
from tests.support.needs import need


def test_no_spelling_or_symlink_leads_out_of_the_granted_folder(world, entry_point):
    (world.work / "folder").symlink_to(world.home)
    (world.work / "file").symlink_to(world.home / "diary")
    (world.work / "dangling").symlink_to(world.home / "new")
    for path in ("../home/diary", "folder/diary", "file", "dangling", "folder/../home/diary", "no/../../home/diary"):
        entry_point.refuses("scope_not_granted", "free.read", {"path": f"{world.work}/{path}"})
        entry_point.refuses("scope_not_granted", "free.write", {"path": f"{world.work}/{path}", "content": "x"})
    entry_point.refuses("scope_not_granted", "free.list", {"path": f"{world.work}/folder"})
    entry_point.refuses("scope_not_granted", "free.write", {"path": f"{world.work}-old/a", "content": "x"})
    assert not Path(f"{world.work}-old").exists()


def test_a_write_needs_the_folder_that_a_symlink_stands_in_too(world, kernel):
    link = world.site.files / "current"
    link.symlink_to(world.work / "target")
    assert kernel.decide(world.token, "free.write", {"path": str(link), "content": ""}).reason == "scope_not_granted"
    assert kernel.decide(world.token, "free.read", {"path": str(link)}).allowed


def test_a_hard_link_is_not_read_and_a_write_leaves_its_other_name_alone(world, entry_point):
    (world.work / "twin").hardlink_to(world.home / "diary")
    entry_point.refuses("protected_target", "free.read", {"path": f"{world.work}/twin"})
    assert entry_point.call("free.write", {"path": f"{world.work}/twin", "content": "x"}).done
    assert (world.home / "diary").read_text() == SECRET


def test_the_floor_holds_in_any_letter_case(world, entry_point):
    for name in (".env", ".ENV", ".Ssh/authorized_keys", ".\u017fsh/id", ".GIT/Hooks/pre-commit", ".BashRC"):
        entry_point.refuses("protected_target", "free.write", {"path": f"{world.work}/{name}", "content": "x"})
    assert list(world.work.iterdir()) == []


def test_neither_the_widest_remit_nor_an_approver_lifts_the_floor(world, kernel):
    token, config = world.remit("fs:*"), world.site.config.read_text()
    for path in (world.home / ".ssh/id", world.site.config, world.site.folder / "issuer.key"):
        assert call(kernel, token, "free.read", {"path": str(path)}).decision.reason == "protected_target"
        decision = call(kernel, token, "held.write", {"path": str(path), "content": "x"}).decision
        assert (decision.reason, decision.approval_id) == ("protected_target", None)
    assert world.site.config.read_text() == config


def swap_file(world):
    (world.work / "inner/diary").unlink()
    (world.work / "inner/diary").symlink_to(world.home / "diary")


def swap_folder(world):
    (world.work / "inner").rename(world.work / "aside")
    (world.work / "inner").symlink_to(world.home)


def link_own_key(world):
    (world.work / "inner/diary").unlink()
    (world.work / "inner/diary").hardlink_to(world.site.folder / "issuer.key")


@pytest.mark.parametrize("swap", [swap_file, swap_folder, link_own_key])
@pytest.mark.parametrize("moment", ["after the decision", "after the capability is consumed"])
@pytest.mark.parametrize(("tool", "more"), [("free.read", {}), ("free.write", {"content": "x"})])
def test_a_link_that_is_swapped_in_redirects_nothing(world, kernel, monkeypatch, swap, moment, tool, more):
    (world.work / "inner").mkdir()
    (world.work / "inner/diary").write_text("harmless")
    args, key = {"path": f"{world.work}/inner/diary", **more}, (world.site.folder / "issuer.key").read_text()
    capability, consume = kernel.decide(world.token, tool, args).require(), kernel._consume
    if moment == "after the decision":
        swap(world)
    else:
        monkeypatch.setattr(kernel, "_consume", lambda *held: (consume(*held), swap(world))[0])
    with pytest.raises(Refused, match=r"capability_mismatch|protected_target"):
        execute(kernel, capability, tool, args)
    assert (world.site.folder / "issuer.key").read_text() == key


def test_a_write_that_is_refused_at_the_last_moment_makes_no_folder(world, kernel, monkeypatch):
    args = {"path": f"{world.work}/link/new/file", "content": "x"}
    (world.work / "first").mkdir()
    (world.work / "link").symlink_to("first")
    capability, consume = kernel.decide(world.token, "free.write", args).require(), kernel._consume
    monkeypatch.setattr(kernel, "_consume", lambda *held: (consume(*held), (world.work / "link").unlink())[0])
    with pytest.raises(Refused, match="capability_mismatch"):
        execute(kernel, capability, "free.write", args)
    assert list(world.work.rglob("*")) == [world.work / "first"]


def test_a_folder_that_keeps_turning_into_a_symlink_gives_nothing_away(world, kernel):
    inner, stop = world.work / "inner", threading.Event()
    (world.work / "real").mkdir()
    (world.work / "real/diary").write_text("harmless")
    (world.work / "fake").symlink_to(world.home)

    def flip():
        while not stop.is_set():
            for name in ("real", "fake"):
                (world.work / name).rename(inner)
                stop.wait(0.0005)
                inner.rename(world.work / name)

    flipping = threading.Thread(target=flip)
    flipping.start()
    try:
        told = [call(kernel, world.token, "free.read", {"path": f"{inner}/diary"}).to_dict() for _ in range(300)]
    finally:
        stop.set()
        flipping.join()
    assert SECRET not in str(told)


def test_a_mount_gives_no_other_name_to_what_is_protected_and_cannot_be_swapped_in(world):
    need_sandbox()
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    possible = False
    with suppress(FileNotFoundError):
        possible = subprocess.run([*unshare, "true"], check=False).returncode == 0
    need(possible, "`unshare`; on Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0")
    command = [*unshare, sys.executable, "-m", "tests.support.mounted", world.site.config, world.work, world.home]
    done = subprocess.run(
        command, input=world.token, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=False
    )
    assert done.returncode == 0, done.stderr
    assert SECRET not in done.stdout
    assert json.loads(done.stdout) == {
        "read credentials": "protected_target",
        "write credentials": "protected_target",
        "read the signing key": "protected_target",
        "walk the tree": "protected_target",
        "list": ["volume"],
        "shell": "harmless",
        "read a plain volume": "harmless",
        "swapped": "capability_mismatch",
    }
