"""No capability or another tool's, a changed argument, a replay, and an approval that has run out."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kernos import Refused
from kernos.executors import execute
from kernos.tools.files import executor as files
from tests.support.effects import call

WRITERS = ["sql", "post", "write", "shell"]


@pytest.mark.parametrize("executor", WRITERS)
def test_no_writer_runs_without_its_own_capability(world, kernel, executor):
    args, happened = world.writing(executor)
    anothers = kernel.decide(world.remit(autonomy="autonomous"), f"held.{executor}", args)
    forged = anothers.capability[:-4] + "zzzz"
    dry = kernel.decide(world.token, f"free.{executor}", args, dry_run=True)
    for capability in (None, True, "", "allow", anothers, anothers.capability, forged, dry.decision_id, world.token):
        with pytest.raises(Refused, match=r"capability_(invalid|mismatch)"):
            execute(kernel, capability, f"free.{executor}", args)
    assert happened() == 0
    execute(kernel, anothers.capability, f"held.{executor}", args)
    assert happened() == 1


@pytest.mark.parametrize("tool", ["free.read", "free.list", "free.get"])
def test_no_reader_runs_without_its_own_capability(world, kernel, tool):
    args = {"url": world.granted.url} if tool == "free.get" else {"path": str(world.work / "a")}
    other = {"free.read": "free.list", "free.list": "free.read", "free.get": "free.post"}[tool]
    for capability in (None, True, kernel.decide(world.token, other, args).require()):
        with pytest.raises(Refused, match=r"capability_(invalid|mismatch)"):
            execute(kernel, capability, tool, args)
    assert world.granted.seen == []


def test_a_capability_to_look_does_not_run_the_same_command_as_a_write(world, kernel):
    args, happened = world.writing("shell")
    for allowed, tried in (("free.look", "free.shell"), ("free.shell", "free.look")):
        with pytest.raises(Refused, match="capability_mismatch"):
            execute(kernel, kernel.decide(world.token, allowed, args).require(), tried, args)
    assert happened() == 0


@pytest.mark.parametrize("executor", WRITERS)
def test_an_approval_is_for_its_exact_arguments_and_for_one_effect(world, kernel, entry_point, executor):
    (args, approved), (changed, slipped) = world.writing(executor), world.writing(executor)
    world.approve(kernel, f"held.{executor}", args)
    entry_point.refuses("approval_required", f"held.{executor}", changed)
    assert entry_point.call(f"held.{executor}", args).done
    assert not entry_point.call(f"held.{executor}", args).done
    assert (approved(), slipped()) == (1, 0)
    for pending in list(kernel.approvals()):
        kernel.reject(pending.id, actor={"id": "u-tom"}, reason="no")


@pytest.mark.parametrize("executor", WRITERS)
def test_an_argument_cannot_change_between_the_allow_and_the_effect(world, kernel, executor):
    (args, approved), (changed, slipped) = world.writing(executor), world.writing(executor)
    world.approve(kernel, f"held.{executor}", args)
    with pytest.raises(Refused, match="capability_mismatch"):
        execute(kernel, kernel.decide(world.token, f"held.{executor}", args).require(), f"held.{executor}", changed)
    assert (approved(), slipped()) == (0, 0)


@pytest.mark.parametrize("moment", ["before the allow", "before the effect", "during the effect"])
def test_a_file_that_changed_since_its_approval_needs_a_new_one(world, kernel, monkeypatch, moment):
    file, token = world.work / "report", world.remit()
    file.write_text("as approved")
    args = {"path": str(file), "content": "new"}
    world.approve(kernel, "held.write", args, token)
    if moment == "before the allow":
        file.write_text("edited")
        assert call(kernel, token, "held.write", args).decision.verdict == "approval_required"
    else:
        capability = kernel.decide(token, "held.write", args).require()
        if moment == "before the effect":
            file.write_text("edited")
        monkeypatch.setattr(files, "_take_over", lambda *_: file.write_text("edited"))
        with pytest.raises(Refused, match="new approval"):
            execute(kernel, capability, "held.write", args)
    assert [path.read_text() for path in world.work.iterdir()] == ["edited"]


@pytest.mark.parametrize("executor", WRITERS)
def test_a_capability_that_is_replayed_concurrently_has_one_effect(world, kernel, executor):
    args, happened = world.writing(executor)
    capability = kernel.decide(world.token, f"free.{executor}", args).require()

    def replay(_):
        with suppress(Refused):
            return execute(kernel, capability, f"free.{executor}", args)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(filter(None, pool.map(replay, range(16))))) == 1
    assert happened() == 1


@pytest.mark.parametrize("shared", ["an idempotency key", "an approval"])
def test_calls_that_race_through_every_entry_point_have_one_effect(world, kernel, entry_points, shared):
    args, happened = world.writing("sql")
    tool, key = ("free.sql", "raced") if shared == "an idempotency key" else ("held.sql", None)
    for entry_point in entry_points.values():
        assert entry_point.call("free.list", {"path": str(world.work)}).done
    if not key:
        world.approve(kernel, tool, args)
    with ThreadPoolExecutor(8) as pool:
        told = list(pool.map(lambda entry_point: entry_point.call(tool, args, key=key), [*entry_points.values()] * 3))
    assert any(each.done for each in told)
    assert happened() == 1
    if key:
        assert all('"changed"' in entry_point.call(tool, args, key=key).text for entry_point in entry_points.values())
        assert happened() == 1


@pytest.mark.parametrize("executor", WRITERS)
def test_an_approval_that_expires_before_the_effect_has_none(world, kernel, executor):
    (args, happened), token, tool = world.writing(executor), world.remit(), f"held.{executor}"
    lifetime = kernel.config.approvals.unused_ttl
    world.approve(kernel, tool, args, token)
    world.clock.skip(lifetime + 1)
    assert call(kernel, token, tool, args).decision.verdict == "approval_required"

    world.approve(kernel, tool, args, token)
    world.clock.skip(lifetime - 20)
    capability = kernel.decide(token, tool, args).require()
    world.clock.skip(21)
    with pytest.raises(Refused, match="capability_expired"):
        execute(kernel, capability, tool, args)
    assert happened() == 0


def test_no_entry_point_honours_an_approval_that_has_expired(world, kernel, entry_point):
    args, happened = world.writing("sql")
    world.clock.skip(-kernel.config.approvals.unused_ttl - 1)
    world.approve(kernel, "held.sql", args)
    world.clock.skipped = 0
    entry_point.refuses("approval_required", "held.sql", args)
    assert happened() == 0
