"""The functions that kernos.yaml names. Each fetches rows and judges nothing: a missing row is None, or left out.

A decision's facts are recorded with it, so these return only the columns that the rules read.
"""

TABLES = {}
"""Stands in for the company's database: for each table, its rows by id. replay.py fills it before every call."""


def _row(table, key, *columns):
    row = TABLES.get(table, {}).get(key)
    return row and {column: row[column] for column in columns}


def order(call, facts):
    return _row("orders", call.args["order_id"], "user_id", "status", "items", "payment_history")


def wallet(call, facts):
    """The payment methods of the order's owner, by id."""
    owner = facts["order"] and _row("users", facts["order"]["user_id"], "payment_methods")
    return owner["payment_methods"] if owner else {}


def variants(call, facts):
    """For each product in the order, its variants by item id."""
    ids = [item["product_id"] for item in facts["order"]["items"]] if facts["order"] else []
    return {id: product["variants"] for id in ids if (product := _row("products", id, "variants"))}


def _reservation(id):
    trip = ("origin", "destination", "flight_type", "cabin", "flights")
    return _row("reservations", id, "user_id", *trip, "passengers", "created_at", "total_baggages", "insurance")


def reservation(call, facts):
    return _reservation(call.args["reservation_id"])


def discussed(call, facts):
    """The reservations that earlier calls named, by id."""
    ids = [earlier["args"]["reservation_id"] for earlier in facts["reservation_calls"]["calls"]]
    return {id: row for id in ids if (row := _reservation(id))}


def traveller(call, facts):
    """The owner of the call's reservation, or for a tool without one, the user that it names."""
    subject = facts.get("reservation", call.args)
    return subject and _row("users", subject["user_id"], "membership", "payment_methods")


def flights(call, facts):
    """Every flight in the call and in the reservations above, by "number date"."""
    trips = [call.args, facts.get("reservation") or {}, *facts.get("discussed", {}).values()]
    ids = [f"{leg['flight_number']} {leg['date']}" for trip in trips for leg in trip.get("flights", [])]
    return {id: row for id in ids if (row := _row("flights", id, "origin", "destination", "status"))}
