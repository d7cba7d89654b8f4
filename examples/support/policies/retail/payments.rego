package kernos.policies.retail

charging_tools := swaps | {"retail.modify_pending_order_payment"}

paying_tools := charging_tools | {"retail.return_delivered_order_items"}

method := input.facts.wallet[input.call.args.payment_method_id]

by_gift_card if method.source == "gift_card"

by_original_method if input.call.args.payment_method_id == input.facts.order.payment_history[0].payment_method_id

deny contains {"reason": "payment_not_on_file", "detail": "the order's owner has no such payment method"} if {
	input.call.tool in paying_tools
	input.facts.order != null
	not method
}

deny contains {"reason": "refund_elsewhere", "detail": "refund to the method that paid, or to a gift card"} if {
	input.call.tool == "retail.return_delivered_order_items"
	input.facts.order != null
	not by_original_method
	not by_gift_card
}

deny contains {"reason": "payment_unchanged", "detail": "the order was paid with this method"} if {
	input.call.tool == "retail.modify_pending_order_payment"
	by_original_method
}

deny contains {"reason": "gift_card_short", "detail": "the gift card holds less than is due"} if {
	input.call.tool in charging_tools
	by_gift_card
	not balance_suffices
}

balance_suffices if {
	input.call.tool in swaps
	cents(method.balance) >= sum([surcharge | some surcharge in surcharges])
}

balance_suffices if {
	input.call.tool == "retail.modify_pending_order_payment"
	cents(method.balance) >= cents(input.facts.order.payment_history[0].amount)
}
