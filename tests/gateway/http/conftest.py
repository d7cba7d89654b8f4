import sqlite3
from contextlib import closing

import pytest

from tests.support.service import GATED, Served
from tests.support.site import TOOLS


@pytest.fixture(scope="session")
def service(new_site, new_store):
    site = new_site({"gated.rego": GATED}, store=new_store())
    books = site.files / "books.db"
    with closing(sqlite3.connect(books)) as database:
        database.executescript("create table invoices (total); insert into invoices values (42)")
    site.configure(tools=TOOLS | {"ledger.books": {"writes": False, "run": "sql", "database": str(books)}})
    with Served(site) as served:
        yield served
        assert served.log == ""


@pytest.fixture(scope="session")
def operator(service):
    return service.user("u-olga", operator=True)


@pytest.fixture(scope="session")
def finance(service):
    return service.user("u-fay", "finance_admin")
