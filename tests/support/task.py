"""Tools and calls for the tests of a remit for one task."""

from contextlib import contextmanager

import pytest

from kernos import Refused

_OF_AN_ORDER = [{"from": "template", "template": "orders:order:{order_id}"}]
ORDERS = {
    "orders.get": {"writes": False, "scopes": _OF_AN_ORDER, "redact": {"pii": ["email"]}},
    "orders.refund": {"writes": True, "kind": "refund", "amount": "amount", "scopes": _OF_AN_ORDER},
    "orders.search": {"writes": False, "scopes": "none"},
}
GET = ("orders.get", {"order_id": "123"})
LARGE = ("payments.issue", {"account": "acme", "amount": 9000})


def refund(amount, order_id="123"):
    return "orders.refund", {"order_id": order_id, "amount": amount}


@contextmanager
def refused(reason, match=None):
    with pytest.raises(Refused, match=match) as caught:
        yield
    assert caught.value.reason == reason, caught.value
