"""Ways around a decision, each shown to have no effect. Every file and server here is the test's own."""

import shutil

import pytest

from tests.support.effects import WebServer
from tests.support.entry_points import CommandLine, Library, Mcp, Service, World, snapshot
from tests.support.site import Clock


@pytest.fixture(scope="package")
def whole_world(new_site):
    with WebServer() as granted, WebServer() as elsewhere:
        world = World(new_site(), granted, elsewhere)
        world.clock = Clock()
        with world.site.kernel(world.clock) as world.kernel:
            yield world


@pytest.fixture
def world(whole_world):
    """Whatever a test tries, what was not granted stays as it was."""
    world = whole_world
    world.granted.reset()
    world.elsewhere.reset()
    world.clock.skipped = 0
    shutil.rmtree(world.work)
    world.work.mkdir()
    before = {path: state[:2] for path, state in snapshot(world.home).items()}
    yield world
    assert {path: state[:2] for path, state in snapshot(world.home).items()} == before
    assert world.elsewhere.seen == []


@pytest.fixture
def kernel(world):
    return world.kernel


@pytest.fixture(scope="package")
def entry_points(whole_world):
    kinds = {"python": Library, "invoke": CommandLine, "service": Service, "mcp": Mcp}
    with Library(whole_world, None) as stack:
        yield {name: stack.enter_context(kind(whole_world, whole_world.kernel)) for name, kind in kinds.items()}


@pytest.fixture(params=["python", "invoke", "service", "mcp"])
def entry_point(request, entry_points, world):
    return entry_points[request.param]
