"""What a history fact adds to a decision, after few earlier calls and after many, and what it adds to other calls."""

import random

from benchmarks.postgres import count_trips
from benchmarks.timing import race, report, within
from benchmarks.workload import PEOPLE, as_received, workload
from tests.support.postgres import Postgres
from tests.support.relay import Relay

FEW, MANY, RUNS = 10, 100_000, 2000
FACTS = {"fetched": {"before": ["http.get"], "history": {"tools": ["http.get"], "per": "requester", "within": "1h"}}}
RULES = {
    "rate.rego": """package kernos.policies.rate

deny contains {"reason": "too_many_fetches"} if {
	input.call.tool == "http.get"
	input.facts.fetched.count >= 1000000
}
"""
}
WITH_FACT = {"rego": RULES, "facts": FACTS, "always": ["rate"]}


def calling(work, call, people=PEOPLE, earlier=0, **settings):
    """A side for `race`: live runs of so many people, who have made so many `earlier` fetches in all."""
    site, kernel = work.start(**settings)
    runs = [work.new_run() | {"spend": {"calls": 10**6}} for _ in range(RUNS)]
    for number, run in enumerate(runs):
        run["requested_by"]["id"] = f"u-{number % people}"
    tokens = [(run["run"], site.token(**run)) for run in runs]

    def side(n, call=call, among=tokens):
        run, token = random.choice(among)
        arguments = (as_received(token), *call(n))
        return lambda: kernel.decide(*arguments, run_id=run).allowed

    assert all(side(-n, work.sql, [each])() for n, each in enumerate(tokens))
    assert all(side(-n, work.url)() for n in range(earlier))
    return side


def speed(work, engine):
    plain, few, many = "no facts", f"a history, up to {FEW} earlier calls", f"a history, {MANY:,} earlier calls"
    sides = {
        plain: calling(work, work.url, engine=engine),
        few: calling(work, work.url, earlier=RUNS, engine=engine, **WITH_FACT),
        many: calling(work, work.url, people=1, earlier=MANY, engine=engine, **WITH_FACT),
    }
    report(f"{engine}: URL", took := race(sides))
    within(few, took[few], took[plain], 1.5)
    within(many, took[many], took[plain], 1.5)
    within(f"{MANY:,} against {FEW}", took[many], took[few])
    other = "beside another tool's history"
    sides = {plain: calling(work, work.sql, engine=engine), other: calling(work, work.sql, engine=engine, **WITH_FACT)}
    report(f"{engine}: SQL", took := race(sides))
    within(other, took[other], took[plain], 1.05)


def main():
    for engine in ("wasm", "sidecar"):
        with workload() as work:
            speed(work, engine)
    print("\nRound trips to PostgreSQL")
    with Postgres() as server, Relay(server) as relay, workload() as work:
        side = calling(work, work.url, store=relay.url_for(server.new_database()), **WITH_FACT)
        count_trips(relay, "a call with a history", side, 2)
