# METADATA
# title: retail
# description: What a shop's support agent may do, and for whom.
package kernos.policies.retail

profile_tools := {"retail.get_user_details", "retail.modify_user_address"}

order_tools := order_writes | {"retail.get_order_details"}

# The first person whom the agent finds stays the customer for the whole conversation.
customer := found[0] if {
	found := [call.result | some call in input.facts.sign_ins.calls; call.outcome == "succeeded"; is_string(call.result)]
}

unidentified := {"reason": "customer_unidentified", "detail": "first find the customer by email, or by name and zip"}

deny contains unidentified if {
	input.call.tool in (profile_tools | order_writes)
	not customer
}

deny contains {"reason": "another_customer", "detail": "this profile is not the customer's"} if {
	input.call.tool in profile_tools
	customer
	not own_profile
}

deny contains {"reason": "another_customer", "detail": "this order is not the customer's"} if {
	input.call.tool in order_tools
	customer
	input.facts.order != null
	not own_order
}

# A recorded agent cannot repeat a read that is refused. With a live agent, make this a `deny`.
warn contains unidentified if {
	input.call.tool == "retail.get_order_details"
	not customer
}

own_profile if input.call.args.user_id == customer

own_order if input.facts.order.user_id == customer
