import pytest

from tests.support.coding_agent import Workspace


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path) as made:
        yield made
