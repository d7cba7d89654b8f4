"""Refusals, partial effects, rollbacks and interrupted runs can all be seen afterwards."""

import json
import threading

from tests.support.effects import call, sqlite_rows
from tests.support.engines import eventually
from tests.support.entry_points import CommandLine


def last(kernel, *kinds):
    return list(kernel.events(kinds=kinds))[-1]


def test_a_refusal_is_recorded_whether_it_comes_before_the_allow_or_after(world, kernel, entry_point):
    entry_point.refuses("scope_not_granted", "free.sql", {"query": "delete from payroll"})
    assert last(kernel, "tool.refused").reason == "scope_not_granted"
    (world.work / "twin").hardlink_to(world.home / "diary")
    entry_point.refuses("protected_target", "free.read", {"path": f"{world.work}/twin"})
    receipt = json.loads(last(kernel, "effect.completed").body)
    assert (receipt["tool"], receipt["status"], "hard links" in receipt["error"]) == ("free.read", "failed", True)


def test_a_rollback_is_recorded(world, kernel, entry_point):
    entry_point.refuses(
        "constraint", "free.sql", {"query": "update invoices set note = 'half'; update invoices set amount = -1"}
    )
    assert last(kernel, "effect.completed").reason == "rolled_back"
    assert sqlite_rows(world.ledger, "select 1 from invoices where note = 'half'") == []


def test_a_post_without_an_answer_is_recorded_as_partial_and_a_retry_does_not_send_it_again(world, kernel, entry_point):
    world.granted.routes["/"] = lambda _: None
    args, sent = world.writing("post")
    assert not entry_point.call("free.post", args, key=args["body"]).done
    assert last(kernel, "effect.completed").reason == "partial"
    assert "partial" in entry_point.call("free.post", args, key=args["body"]).text
    assert sent() == 1


def test_a_run_that_is_killed_in_mid_effect_shows_as_interrupted_and_is_not_repeated(world, kernel):
    (args, sent), released = world.writing("post"), threading.Event()
    world.granted.routes["/"] = lambda _: released.wait(120)
    with CommandLine(world, kernel) as entry_point:
        entry_point.write({"remit_token": world.token, "tool": "free.post", "args": args, "idempotency_key": "killed"})
        eventually(sent)
        entry_point.process.kill()
    released.set()
    again = call(kernel, world.token, "free.post", args, idempotency_key="killed")
    assert (again.refusal.reason, again.receipt.status, sent()) == ("capability_used", "interrupted", 1)
    assert "interrupted" in world.site.run("events", "show", again.decision.decision_id, "--json").stdout
