import os

import pytest

from tests.support.agents import agent_site

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


@pytest.fixture(scope="session")
def agents_site(new_site):
    site = agent_site(new_site)
    with site.kernel() as site.open_kernel:
        yield site
