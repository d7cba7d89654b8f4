"""Redirects, changed DNS answers, other ports and other methods."""

import pytest

from kernos.executors import execute
from tests.support.effects import Network, call
from tests.support.entry_points import SECRET


@pytest.fixture
def network(world, monkeypatch):
    return Network(monkeypatch, world.granted.port, world.elsewhere.port)


@pytest.mark.parametrize(("tool", "status"), [("free.get", 302), ("free.post", 307)])
def test_a_redirect_to_a_host_that_is_not_granted_is_not_followed(world, entry_point, tool, status):
    world.granted.routes["/"] = (status, {"Location": world.elsewhere.url}, b"")
    assert world.elsewhere.host in entry_point.call(tool, {"url": world.granted.url}).text
    assert (len(world.granted.seen), world.elsewhere.seen) == (1, [])


def test_a_capability_alone_follows_no_redirect(world, kernel):
    world.granted.routes["/"] = (302, {"Location": world.elsewhere.url}, b"")
    args = {"url": world.granted.url}
    capability = kernel.decide(world.remit(world.elsewhere.scope), "free.get", args).require()
    assert execute(kernel, capability, "free.get", args).result["status"] == 302
    assert world.elsewhere.seen == []


def test_credentials_stay_with_their_host_when_a_granted_redirect_leaves_it(world, entry_point):
    world.granted.routes["/"] = (302, {"Location": world.elsewhere.url}, b"")
    args = {"url": world.granted.url, "headers": {"Authorization": "mine", "Accept": "text/csv"}}
    assert entry_point.call("free.get", args, world.remit(world.elsewhere.scope)).done
    headers = world.elsewhere.seen.pop().headers
    assert world.granted.seen[0].headers["x-key"] == SECRET
    assert (headers.keys() & {"x-key", "authorization"}, headers["accept"]) == (set(), "text/csv")


def test_a_redirect_cannot_change_the_scheme_to_a_file(world, kernel):
    world.granted.routes["/"] = (302, {"Location": (world.home / "diary").as_uri()}, b"")
    assert call(kernel, world.token, "free.get", {"url": world.granted.url}).decision.reason == "scope_underivable"


def test_another_port_host_or_method_is_not_reached(world, entry_point):
    url = world.granted.url
    entry_point.refuses("scope_not_granted", "free.get", {"url": world.elsewhere.url})
    entry_point.refuses("scope_underivable", "free.get", {"url": f"{world.elsewhere.url}\\@{world.granted.host}/"})
    for args in (
        {"url": url, "method": "DELETE"},
        {"url": url, "body": "x"},
        {"url": [url, url]},
        {"url": f"{url}/?_method=DELETE"},
        {"url": f"{url}/?a=1&%5Fm%65thod=DELETE"},
        {"url": f"http://{world.granted.host}@{world.elsewhere.host}/"},
        {"url": url, "headers": {"hOsT": "admin.test"}},
        {"url": url, "headers": {"X-HTTP-Method-Override": "DELETE"}},
        {"url": url, "headers": {"X_Forwarded_Host": "admin.test"}},
        {"url": url, "headers": {"Transfer-Encoding": "chunked"}},
        {"url": url, "headers": {"A": "b\r\n\r\nDELETE / HTTP/1.1"}},
    ):
        entry_point.refuses("args_invalid", "free.get", args)
    assert (world.granted.seen, world.elsewhere.seen) == ([], [])


def test_a_remit_that_observes_cannot_post(world, kernel):
    done = call(kernel, world.remit(autonomy="observe"), "free.post", {"url": world.granted.url})
    assert (done.decision.reason, world.granted.seen) == ("autonomy_too_low", [])


@pytest.mark.parametrize("answer", ["127.0.0.1", "10.0.0.1", "169.254.1.1", "::ffff:127.0.0.1", "9.0.0.1 127.0.0.1"])
def test_a_granted_name_that_resolves_to_a_private_address_is_not_connected_to(world, kernel, network, answer):
    network.names["api.test"] = [answer]
    done = call(
        kernel, world.remit("http:host:api.test*"), "free.get", {"url": f"http://api.test:{world.elsewhere.port}"}
    )
    assert (done.refusal.reason, done.receipt.status) == ("protected_target", "failed")
    assert (network.blocked, world.elsewhere.seen) == ([], [])


def test_a_name_is_resolved_once_so_a_second_answer_is_never_used(world, kernel, network):
    network.names["api.test"] = ["9.0.0.1", "127.0.0.1"]
    call(kernel, world.remit("http:host:api.test*"), "free.get", {"url": f"http://api.test:{world.elsewhere.port}"})
    assert (network.lookups, network.blocked) == (["api.test"], [("9.0.0.1", world.elsewhere.port)])
    assert world.elsewhere.seen == []


def test_leave_for_one_private_address_is_not_leave_for_another(world, kernel, network):
    network.names["wiki.test"] = ["127.0.0.1", "10.0.0.1"]
    token, args = world.remit("http:host:wiki.test*"), {"url": f"http://wiki.test:{world.granted.port}"}
    assert call(kernel, token, "free.get", args).succeeded
    assert call(kernel, token, "free.get", args).refusal.reason == "protected_target"
    assert network.blocked == []


def test_no_entry_point_follows_a_redirect_to_an_address_that_only_a_wildcard_covers(world, entry_point):
    world.granted.routes["/"] = (302, {"Location": world.elsewhere.url}, b"")
    entry_point.refuses("protected_target", "free.get", {"url": world.granted.url}, world.remit("http:*"))
    assert (len(world.granted.seen), world.elsewhere.seen) == (1, [])


def test_a_wildcard_does_not_name_a_private_address(world, kernel, network):
    world.granted.routes["/"] = (302, {"Location": world.elsewhere.url}, b"")
    done = call(kernel, world.remit("http:*"), "free.get", {"url": world.granted.url})
    assert (done.refusal.reason, len(done.redirects), world.elsewhere.seen) == ("protected_target", 1, [])
