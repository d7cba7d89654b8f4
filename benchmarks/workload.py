"""The job that every side is given: allowed calls under one remit, none of them repeated."""

from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.site import CLAIMS, Site

HOSTS = ["api.example", "rates.example", "docs.example"]
TABLES = ["invoices", "suppliers"]
RUN = "run_1"


class Workload:
    def __init__(self, top, stack):
        self._top, self._stack, self._sites = top, stack, count()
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
            self._top / f"site{next(self._sites)}", rego, data_classes={"pii": ["sql:table:customers"]}, **settings
        )
        return site, self._stack.enter_context(site.kernel())

    def deciding(self, kernel, token, call):
        """A side for `race`. `token` is one, or a function that mints one for each call."""

        def side(n):
            arguments = (token() if callable(token) else token, *call(n))
            return lambda: kernel.decide(*arguments, run_id=RUN).allowed

        return side


@contextmanager
def workload():
    with TemporaryDirectory() as top, ExitStack() as stack:
        yield Workload(Path(top).resolve(), stack)
