import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import Postgres
from tests.support.site import Clock, Site

settings.register_profile(
    "kernos", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("kernos"), derandomize=False, max_examples=8000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "kernos"))

for name in ("KERNOS_CONFIG", "KERNOS_REMIT", "KERNOS_URL", "KERNOS_KEY", "KERNOS_CREDENTIAL"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def new_store(request):
    """Gives a value for `store:`. A test that uses it runs once on each kind of store."""
    return request.getfixturevalue("postgres").new_database if request.param == "postgres" else lambda: "state.db"


@pytest.fixture(scope="session")
def new_site(tmp_path_factory):
    return lambda rego=None, **keys: Site(tmp_path_factory.mktemp("site"), rego, **keys)


@pytest.fixture(scope="module")
def kernel(site):
    with site.kernel(Clock()) as kernel:
        yield kernel


@pytest.fixture
def clock(kernel):
    yield kernel.clock
    kernel.clock.skipped = 0
