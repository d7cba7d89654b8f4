import os
import time
from contextlib import ExitStack

import pytest
from starlette.responses import Response

import kernos
from kernos.store import users
from tests.support.agents import agent_site
from tests.support.service import serving
from tests.support.site import FINANCE, MANAGER, Clock

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


@pytest.fixture(scope="session")
def agents_site(new_site):
    """With an open Kernel, its service, a client without a credential, and one for each of two people."""
    site = agent_site(new_site, service={"audit_only": True})
    site.clock, site.lost = Clock(), None

    def behind_a_proxy(app):
        """It answers 502 for the paths that start with `site.lost`."""

        async def proxy(scope, receive, send):
            is_lost = site.lost and scope["path"].startswith(site.lost)
            await (Response(status_code=502) if is_lost else app)(scope, receive, send)

        return proxy

    with (
        site.kernel(site.clock) as site.open_kernel,
        serving(site.open_kernel, behind_a_proxy) as site.url,
        ExitStack() as clients,
    ):
        site.client, site.people = clients.enter_context(kernos.connect(site.url)), {}
        for actor in (FINANCE, MANAGER):
            person = users.Person(actor["id"], [actor["role"]], False, None)
            credential = users.add(site.open_kernel.database, person, time.time(), "test")
            site.people[actor["id"]] = clients.enter_context(kernos.connect(site.url, credential=credential))
        yield site
