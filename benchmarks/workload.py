"""The job that every side is given: allowed calls by one busy run or by a fleet of runs, none of them repeated."""

import random
import time
import uuid
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.site import CLAIMS, Site

HOSTS = ["api.example", "rates.example", "docs.example"]
TABLES = ["invoices", "suppliers"]
RUN = "run_1"
LIVE_RUNS, PEOPLE = 5000, 3000


def as_received(token):
    """A copy, as from a request. The very text that the Kernel saw before would come with its hash worked out."""
    return token.encode().decode()


class Workload:
    def __init__(self, top, stack):
        self.top, self._stack, self._sites = top, stack, count()
        self.exports = top / "exports"
        for month in range(12):
            (self.exports / f"m{month}").mkdir(parents=True)
        self.claims = {
            "run": RUN,
            "tools": ["ledger.*", "http.get", "fs.read", "payments.issue"],
            "scopes": [
                *(f"http:host:{host}" for host in HOSTS),
                *(f"sql:table:{table}" for table in TABLES),
                f"fs:path:{self.exports}/*",
            ],
            "spend": {"tokens": 200_000, "usd": 2.5},
            "autonomy": "supervised",
            "policy_set": ["finance-default"],
            "requested_by": CLAIMS["requested_by"],
        }
        self.calls = {"URL": self.url, "path": self.path, "SQL": self.sql, "SQL of a new shape": self.new_sql}

    def new_run(self):
        """The claims of a run that shares with the others only its tools, scopes, autonomy and policies."""
        person, now = random.randrange(PEOPLE), int(time.time())
        spend = {"calls": random.randrange(500, 5000), "tokens": random.randrange(100_000, 1_000_000)}
        return self.claims | {
            "run": f"run_{uuid.uuid4().hex}",
            "iat": now - random.randrange(3600),
            "exp": now + random.randrange(3600, 86400),
            "spend": spend | {"usd": random.randrange(100, 5000) / 100},
            "requested_by": {"id": f"u-{person}", "role": "ap_clerk", "manager": f"u-m{person // 10}"},
        }

    def new_runs(self):
        return [self.new_run() for _ in range(LIVE_RUNS)]

    def url(self, n):
        return "http.get", {"url": f"https://{HOSTS[n % 3]}/v1/invoices/{n}?page={n % 7}"}

    def path(self, n):
        return "fs.read", {"path": f"{self.exports}/m{n % 12}/report-{n}.csv"}

    def sql(self, n, label="due"):
        join = "from invoices i join suppliers s on s.id = i.supplier"
        return "ledger.query", {"query": f"select i.total as {label}, s.name {join} where i.id = {n}"}

    def new_sql(self, n):
        """Differs in more than a literal, so it is parsed every time."""
        return self.sql(n, "due_" + str(n).translate(str.maketrans("0123456789", "abcdefghij")))

    def start(self, rego=None, **settings):
        """A site and its Kernel, with a store of their own."""
        site = Site(
            self.top / f"site{next(self._sites)}", rego, data_classes={"pii": ["sql:table:customers"]}, **settings
        )
        return site, self._stack.enter_context(site.kernel())

    def deciding(self, kernel, token, call):
        """A side for `race`, in which one busy run makes every call."""

        def side(n):
            arguments = (as_received(token), *call(n))
            return lambda: kernel.decide(*arguments, run_id=RUN).allowed

        return side

    def first_calls(self, site, kernel):
        """A side for `race`, in which each call is a new run's."""

        def side(n):
            run = self.new_run()
            arguments = (site.token(**run), *self.url(n))
            return lambda: kernel.decide(*arguments, run_id=run["run"]).allowed

        return side


class Fleet:
    """Live runs on one Kernel. Each has a token of its own, and has made a call already."""

    def __init__(self, work, runs, **settings):
        self.site, self.kernel = work.start(**settings)
        self._tokens = [(run["run"], self.site.token(**run)) for run in runs]
        for n, (run, token) in enumerate(self._tokens):
            assert self.kernel.decide(token, *work.url(-n), run_id=run).allowed

    def deciding(self, call, reason="within_remit"):
        """A side for `race`, in which each call is that of a run picked at random."""
        return self.deciding_by_run(lambda n, _: call(n), reason)

    def deciding_by_run(self, call, reason="within_remit"):
        """`call` is given the run's id too."""

        def side(n):
            run, token = random.choice(self._tokens)
            arguments = (as_received(token), *call(n, run))
            return lambda: self.kernel.decide(*arguments, run_id=run).reason == reason

        return side


@contextmanager
def workload():
    with TemporaryDirectory() as top, ExitStack() as stack:
        yield Workload(Path(top).resolve(), stack)
