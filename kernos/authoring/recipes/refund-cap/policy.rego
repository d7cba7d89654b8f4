# METADATA
# title: "NAME"
# description: An order's refunds, by anyone and in any run, stay within what was paid for it.
package kernos.policies.NAME

deny contains {"reason": "refund_over_total", "detail": "the order is unknown, or has too little left to refund"} if {
	input.call.tool == "orders.refund"
	not covered
}

# An unknown order has no row, so nothing covers its refund. PostgreSQL gives a `numeric` as text.
covered if {
	some row in input.facts.NAME_order.rows
	input.facts.NAME_earlier.total + input.call.amount <= to_number(row[0])
}
