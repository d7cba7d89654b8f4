package kernos.policies.retail

status_needed := {
	"retail.cancel_pending_order": "pending",
	"retail.modify_pending_order_address": "pending",
	"retail.modify_pending_order_items": "pending",
	"retail.modify_pending_order_payment": "pending",
	"retail.return_delivered_order_items": "delivered",
	"retail.exchange_delivered_order_items": "delivered",
}

order_writes := object.keys(status_needed)

deny contains {"reason": "order_unknown", "detail": "no order has this id"} if {
	input.call.tool in order_writes
	input.facts.order == null
}

deny contains {"reason": "order_unread", "detail": "read the order before changing it"} if {
	input.call.tool in order_writes
	input.facts.order != null
	not order_seen
}

# A swap that is still under way counts, so two at once cannot both pass.
deny contains {"reason": "order_closed", "detail": "once its items are swapped, an order takes no more changes"} if {
	input.call.tool in order_writes
	some call in input.facts.order_calls.calls
	call.tool in swaps
	not call.outcome in {"failed", "rolled_back"}
}

deny contains {"reason": "wrong_status", "detail": concat("", ["this works only on an order that is ", needed])} if {
	input.call.tool in order_writes
	input.facts.order != null
	needed := status_needed[input.call.tool]
	input.facts.order.status != needed
}

deny contains {"reason": "cancel_reason", "detail": "the reason is 'no longer needed' or 'ordered by mistake'"} if {
	input.call.tool == "retail.cancel_pending_order"
	not input.call.args.reason in {"no longer needed", "ordered by mistake"}
}

order_seen if {
	some call in input.facts.order_calls.calls
	call.outcome == "succeeded"
}
