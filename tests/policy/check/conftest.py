import pytest


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    """Nothing that an earlier run cached may answer for the checks."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.getbasetemp() / "check-cache"
        patch.setenv("KERNOS_CACHE", str(folder))
        yield folder
