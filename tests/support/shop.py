"""A shop whose rules are about what happened before, and about what is true now."""

import sqlite3
import uuid
from contextlib import closing

from kernos.decision.records import decode_record
from kernos.store import ledger
from tests.support.site import CLAIMS

ORDERS = 300
_ID = {"type": ["string", "integer"]}
TOOLS = {
    "mail.send": {"writes": True, "system_of_record": False, "scopes": "none"},
    "orders.refund": {
        "writes": True,
        "amount": "amount",
        "currency": "currency",
        "scopes": "none",
        "args": {"type": "object", "required": ["order"], "properties": {"order": _ID}},
    },
    "tickets.get": {"writes": False, "scopes": "none", "redact": {"pii": ["status"]}},
    "tickets.close": {"writes": True, "scopes": "none"},
}
_TOTAL = {"query": "select total from orders where id = :id", "params": {"id": "{args.order}"}}
FACTS = {
    "recent_mail": {"before": ["mail.send"], "history": {"tools": ["mail.*"], "per": "requester", "within": "1h"}},
    "refunded": {"before": ["orders.*"], "history": {"tools": ["orders.refund"], "per": "all", "same": ["order"]}},
    "order": {"before": ["orders.*"], "lookup": {"tool": "shop.query", "args": _TOTAL}},
    "ticket": {
        "before": ["tickets.close"],
        "history": {"tools": ["tickets.get"], "same": ["id"], "keep": ["result.status", "args.note"]},
    },
}
RULES = """package kernos.policies.shop

deny contains {"reason": "too_much_mail"} if {
	input.call.tool == "mail.send"
	input.facts.recent_mail.count >= 3
}

deny contains {"reason": "over_the_total"} if {
	input.call.tool == "orders.refund"
	not within_total
}

within_total if {
	input.call.tool == "orders.refund"
	some row in input.facts.order.rows
	is_number(row[0])
	input.facts.refunded.total + input.call.amount <= row[0]
}

deny contains {"reason": "not_read_as_solved"} if {
	input.call.tool == "tickets.close"
	not read_as_solved
}

read_as_solved if {
	input.call.tool == "tickets.close"
	some call in input.facts.ticket.calls
	call.result.status == "solved"
}
"""


def shop(new_site, **settings):
    """Orders 1 to `ORDERS` each came to 100."""
    site = new_site({"shop.rego": RULES})
    with closing(sqlite3.connect(site.files / "shop.db")) as database, database:
        database.execute("create table orders (id integer primary key, total integer)")
        database.executemany("insert into orders values (?, 100)", [(id + 1,) for id in range(ORDERS)])
    query = {"run": "sql", "writes": False, "database": str(site.files / "shop.db")}
    defaults = {"tools": TOOLS | {"shop.query": query}, "facts": FACTS, "always": ["shop"]}
    site.configure(data_classes={"pii": ["tickets:tool:private"]}, **defaults | settings)
    return site


def claims(person=None, **more):
    """Of a new person's run, unless one is named."""
    requester = CLAIMS["requested_by"] | {"id": person or uuid.uuid4().hex}
    scopes = ["mail:*", "orders:*", "tickets:tool:get", "tickets:tool:close"]
    return CLAIMS | {"tools": ["mail.*", "orders.*", "tickets.*"], "scopes": scopes, "requested_by": requester} | more


def refund(order, amount, **more):
    return "orders.refund", {"order": order, "amount": amount, **more}


def facts_of(kernel, decision):
    """As the decision's event has them."""
    return decode_record(ledger.by_name(kernel.database.read, decision.decision_id).body).situation.facts
