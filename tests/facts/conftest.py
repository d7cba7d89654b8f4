import pytest

from tests.support.site import Clock


@pytest.fixture(scope="module")
def kernel(site):
    with site.kernel(Clock()) as kernel:
        yield kernel


@pytest.fixture
def clock(kernel):
    yield kernel.clock
    kernel.clock.skipped = 0
