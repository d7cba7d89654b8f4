"""The index of requests for approval, on both stores."""

import random
from functools import partial

import pytest

from kernos.errors import Refused
from kernos.store import prune
from kernos.store.inboxes import Filter
from kernos.store.users import Person
from tests.support.site import FINANCE, Clock

ASKING = """package kernos.policies.asking
require_approval contains need if some need in object.get(input.call.args, "needs", [])
"""
NEED = {"reason": "review", "approver": {"role": "finance_admin"}}
PEOPLE = [
    Person(id, roles, False, None)
    for id, roles in {
        "u-ana": ["a"],
        "U-ANA": ["b"],
        "u-bob": ["a", "b"],
        "u-eve": [*map(str, range(600)), "b"],
        "u-tom": [],
    }.items()
]


@pytest.fixture(scope="module")
def clock():
    return Clock()


@pytest.fixture(scope="module")
def site(new_site, new_store):
    return new_site({"asking.rego": ASKING}, store=new_store(), always=["asking"])


@pytest.fixture(scope="module")
def kernel(site, clock):
    with site.kernel(clock) as kernel:
        yield kernel


def waiting(kernel, person, only=Filter()):  # noqa: B008 - a tuple
    found = kernel.operations.requests.waiting(person.id, person.roles, kernel.clock(), only, (0, ""), 100)
    return [each.id for each in found]


def test_the_index_lists_just_what_rego_lets_a_person_answer(site, kernel, clock):
    chance, named = random.Random(1), [{"role": "a"}, {"role": "b"}, {"user": "u-tom"}, {"user": "u-ana"}]

    def need(number):
        approver = chance.choice([*named, {"requester": True}])
        extras = {"count": chance.choice([1, 2])} if "role" in approver else {}
        extras |= chance.choice([{}, {"escalate_to": chance.choice(named)}])
        return {"reason": f"r{number}", "approver": approver, "sla": chance.choice(["1h", "3h"]), **extras}

    for _ in range(12):
        needs = [need(number) for number in range(chance.randint(1, 3))]
        assert kernel.decide(site.token(), "clock.now", {"needs": needs}).verdict == "approval_required"
    for _ in range(4):
        pending = sorted(kernel.approvals(), key=lambda request: request.expires_at)
        for person in PEOPLE:
            answerable = [each.id for each in pending if not kernel.operations.requests.obstacle(each, person)]
            assert waiting(kernel, person) == answerable
        for person in PEOPLE:
            for id in waiting(kernel, person)[-1:]:
                kernel.approve(id, actor={"id": person.id, "roles": person.roles}, reason="ok")
        clock.skip(2000)


def test_a_request_that_another_replaced_is_closed(site, kernel):
    path, token = site.files / "terms.txt", site.token(scopes=["fs:*"], run="replacing")
    args = {"path": str(path), "needs": [NEED], "password": "hunter2"}
    write = partial(kernel.decide, token, "fs.write", run_id="replacing")
    first, unrelated = write(args, idempotency_key="k").approval_id, write(args | {"content": "x"}).approval_id
    path.write_text("edited")
    second = write(args, idempotency_key="k").approval_id

    replaced = kernel.approval(first)
    assert (replaced.state, replaced.replaced_by, replaced.args["password"]) == ("replaced", second, "[masked]")
    assert [each.id for each in kernel.approvals(run="replacing")] == [unrelated, second]
    assert [event.details()["approval_id"] for event in kernel.events(kinds=["approval.replaced"])] == [first]
    with pytest.raises(Refused, match="already been decided"):
        kernel.approve(first, actor=FINANCE, reason="ok")
    path.unlink()
    assert write(args, idempotency_key="k").approval_id not in (first, second)


def test_odd_filters_find_nothing_and_pruning_empties_the_index(site, kernel, clock):
    fay = Person("u-fay", ["finance_admin"], False, None)
    id = kernel.decide(site.token(run="Straße"), "clock.now", {"needs": [NEED]}, run_id="Straße").approval_id
    assert waiting(kernel, fay, Filter(words="STRASSE review")) == [id]
    for words in ("%", "re_iew", "!", "\\", "x" * 60_000):
        assert waiting(kernel, fay, Filter(words=words)) == []
    assert waiting(kernel, fay, Filter("\0", "\0 % ' ?", 1.0)) == []
    kernel.approve(id, actor=FINANCE, reason="ok")
    assert [each.id for each in kernel.operations.requests.answered("u-fay", Filter(), (float("inf"), ""), 5)] == [id]
    prune.prune(kernel.database, clock() + 30 * 86400, 0, None)
    assert kernel.database.read("SELECT count(*) FROM inboxes") == [(0,)]
