"""Each test here that takes `api` runs twice: on a Kernel, and on a client of a service that has no credential."""

import pytest

import kernos
from tests.support.service import GATED, serving
from tests.support.site import CLAIMS, TOOLS
from tests.support.task import ORDERS

TEMPLATES = {
    "clerk": {**CLAIMS, "policy_set": ["gated"], "roles": ["ap_clerk"], "ttl": "10m", "lifetime": "12h"},
    "desk": {"tools": ["clock.*"], "scopes": ["clock:*"], "ttl": "10m", "roles": ["ap_clerk", "finance_admin"]},
    "brief": {"tools": ["clock.*"], "scopes": ["clock:*"], "ttl": "10m"},
}


@pytest.fixture(scope="module")
def site(new_site, new_store):
    return new_site({"gated.rego": GATED}, store=new_store(), tools=TOOLS | ORDERS, remits=TEMPLATES)


@pytest.fixture(scope="module")
def url(kernel):
    with serving(kernel) as url:
        yield url


@pytest.fixture(scope="module", params=["kernel", "client"])
def api(request, kernel):
    if request.param == "kernel":
        yield kernel
    else:
        with kernos.connect(request.getfixturevalue("url")) as client:
            yield client


@pytest.fixture
def new_holder(clock):
    def new():
        holder = kernos.Holder.generate()
        holder.clock = clock
        return holder

    return new


@pytest.fixture
def holder(new_holder):
    return new_holder()


@pytest.fixture
def issue(kernel, clock):
    everything = {"tools": ["*"], "scopes": [*CLAIMS["scopes"], "orders:*"]}
    return lambda **claims: kernel.issue(**CLAIMS | everything | claims)
