import json
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernos.authoring.cases import Recorded, existing_store
from kernos.authoring.flips import Differences
from kernos.authoring.judge import Judge
from kernos.authoring.replay import replay
from kernos.authoring.subject import Subject
from kernos.decision.ruling import Ruling
from kernos.policy.bundle.archive import pack
from tests.support.authoring import PAYMENTS, candidate, pay
from tests.support.site import CLAIMS, FINANCE

LAST_YEAR = int(time.time()) - 365 * 86400
LOOSER = PAYMENTS.replace("5000", "50000")


def reading(path):
    return (
        PAYMENTS + f'deny contains {{"reason": "seen"}} if object.get(input.call.args, {json.dumps(path)}, "") == "x"\n'
    )


@pytest.fixture(scope="module")
def site(new_site, new_store):
    """Seven decisions of a year ago, under remits that have long expired, and one bad token."""
    site = new_site({"p.rego": PAYMENTS}, store=new_store(), always=["payments"])
    with site.kernel(lambda: LAST_YEAR) as kernel:
        for call in (pay(10), pay(1, "frozen"), pay(6000), pay(20, login={"user": "x", "password": "hunter2"})):
            kernel.decide(site.token(exp=LAST_YEAR + 60), *call, run_id="first")
        token = site.token(exp=LAST_YEAR + 60)
        kernel.approve(kernel.decide(token, *pay(7000)).approval_id, actor=FINANCE, reason="fine")
        assert kernel.decide(token, *pay(7000)).reason == "approved"
        kernel.decide(token, "clock.now", {})
        kernel.decide("no token", "clock.now", {})
    return site


def groups(report):
    return [(group["direction"], group["before"], group["after"], group["count"]) for group in report["groups"]]


def test_an_unchanged_policy_flips_nothing_however_old_the_records(site, kernos):
    done = kernos(site, "policy", "diff", "--json")
    assert (done.exit_code, done.json["compared"], done.json["groups"], done.json["unfaithful"]) == (0, 7, [], [])
    assert [(gap["cause"], gap["count"]) for gap in done.json["skipped"]] == [("token_malformed", 1)]


def test_flips_are_grouped_with_the_loosened_first_and_fail_the_command(site, kernos):
    text = LOOSER.replace("> 1000000", "< 15").replace("frozen_account", "iced")
    done = kernos(site, "policy", "diff", candidate(site, "mixed", text), "--json", "--examples=1", "--flips=all.jsonl")
    assert done.exit_code == 1
    assert groups(done.json) == [
        ("loosened", "approval_required large_total", "allow within_remit", 2),
        ("loosened", "allow approved", "allow within_remit", 1),
        ("tightened", "allow within_remit", "deny absurd_payment", 1),
        ("renamed", "deny frozen_account", "deny absurd_payment", 1),
    ]
    assert len(done.json["groups"][0]["examples"]) == 1
    assert len((site.folder / "all.jsonl").read_text().splitlines()) == 5
    assert kernos(site, "policy", "diff", "mixed", "--flips=all.jsonl").exit_code == 2
    assert kernos(site, "policy", "diff", "mixed", "--run=first", "--json").json["compared"] == 4


def test_another_approver_loosens_and_a_further_one_tightens(site, kernos):
    done = kernos(site, "policy", "diff", candidate(site, "swap", PAYMENTS.replace("finance_admin", "intern")))
    assert done.exit_code == 1
    assert "approvers: role:finance_admin -> role:intern" in done.stdout
    second = PAYMENTS + PAYMENTS[PAYMENTS.index("require_approval") :].replace("finance_admin", "cfo")
    done = kernos(site, "policy", "diff", candidate(site, "second", second), "--json")
    assert (done.exit_code, done.json["tightened"]) == (0, 3)


def test_deleting_a_policy_that_was_always_on_is_a_loosening(site, kernos):
    assert kernos(site, "policy", "diff", candidate(site, "gone", "package other\n"), "--json").json["loosened"] == 4


def test_a_record_is_unfaithful_only_where_the_rules_read_what_was_masked(site, kernos):
    beside = kernos(site, "policy", "diff", candidate(site, "beside", reading(["login", "user"])), "--json").json
    assert (beside["unfaithful"], beside["tightened"]) == ([], 1)
    done = kernos(site, "policy", "diff", candidate(site, "on", reading(["login", "password"])), "--json", "--strict")
    assert [(gap["cause"], gap["count"]) for gap in done.json["unfaithful"]] == [("args.login", 1)]
    assert (done.exit_code, done.json["compared"]) == (1, 6)


def test_an_export_replays_as_the_store_does_and_an_expired_bundle_changes_nothing(site, kernos):
    looser = candidate(site, "looser", LOOSER)
    bundle = Subject.find(site.config, [site.folder / looser]).bundle.versioned(1, 1, 2)
    (site.folder / "old.tar.gz").write_bytes(pack(bundle.files()))
    export = kernos(site, "events", "--json").stdout.replace("\n", "\r\n\r\n")
    (site.folder / "export.jsonl").write_text(export, encoding="utf-8-sig")
    from_store = kernos(site, "policy", "diff", looser, "--json").json
    from_export = kernos(site, "policy", "diff", "old.tar.gz", "--corpus=export.jsonl", "--json").json
    assert from_store["loosened"] == 3
    assert from_export == from_store | {"policy_revision": bundle.revision}


def test_requests_are_compared_between_two_policies_and_record_nothing(new_site, kernos):
    site = new_site({"p.rego": PAYMENTS}, always=["payments"])
    tool, args = pay(6000, password="hunter2")
    remits = [
        {"remit": CLAIMS},
        {"remit_token": site.token()},
        {"remit_token": site.token(exp=5)},
        {"remit_token": "x"},
    ]
    corpus = "\n".join(json.dumps({**remit, "tool": tool, "args": args}) for remit in remits)
    looser = candidate(site, "looser", LOOSER)
    done = kernos(site, "policy", "diff", looser, "--corpus=-", input=corpus)
    assert "Compared 3 " in done.stdout
    assert "3 loosened" in done.stdout
    assert "hunter2" not in done.output
    assert kernos(site, "policy", "diff", "--base", looser, "--corpus=-", "--json", input=corpus).json["tightened"] == 3
    assert "name the candidate" in kernos(site, "policy", "diff", "--corpus=-", input=corpus).stderr
    assert "line 6: " in kernos(site, "policy", "diff", looser, "--corpus=-", input=corpus + "\n\n{oops").stderr
    assert kernos(site, "policy", "diff", looser, "--corpus=-", input="").exit_code == 2
    assert kernos(site, "policy", "diff").exit_code == 2
    assert not (site.folder / "state.db").exists()


def test_only_a_few_batches_are_read_ahead(site):
    subject, ahead, read = Subject.find(site.config), [], 0
    with existing_store(subject.config) as database, closing(Judge(subject)) as judge:
        case = next(Recorded(database).all())

        def cases():
            nonlocal read
            while (read := read + 1) <= 5000:
                yield case

        differences = Differences(3)
        replay(cases(), judge, lambda _: None, differences, lambda done: ahead.append(read - done))
    assert differences.compared == 5000
    assert max(ahead) < 1000


needs = st.sets(st.sampled_from([("a",), ("b",), ("a", "c")]), min_size=1).map(lambda each: tuple(sorted(each)))
rulings = st.one_of(
    st.builds(Ruling, st.sampled_from(["allow", "deny"]), st.sampled_from("xy"), st.just(())),
    st.builds(Ruling, st.sampled_from(["allow", "approval_required", "deny"]), st.sampled_from("xy"), needs),
)


@given(rulings, rulings)
def test_whatever_lets_more_people_through_is_called_loosened(before, after):
    def passes(ruling, people):
        return not ruling.final and all(people & set(need) for need in ruling.approvers)

    crowds = [set(), *map(set, ("a", "b", "c", "ab", "bc", "ac", "abc"))]
    if any(passes(after, people) and not passes(before, people) for people in crowds):
        assert before.turn_to(after) == "loosened"
    if before.turn_to(after) == "tightened":
        assert after.turn_to(before) == "loosened"
    assert (before.turn_to(after) is None) == (before == after)


def test_several_people_in_one_role_are_counted():
    needs = [("role:admin",), ("role:admin#2",), ("user:bo#2", "role:boss")]
    assert Ruling("deny", "no", tuple(needs)).who == "2 people with role:admin and user:bo#2 or later role:boss"
