package kernos.policies.retail

swaps := {"retail.modify_pending_order_items", "retail.exchange_delivered_order_items"}

item_tools := swaps | {"retail.return_delivered_order_items"}

deny contains {"reason": "item_not_ordered", "detail": "the call names an item more often than the order holds it"} if {
	input.call.tool in item_tools
	input.facts.order != null
	some id in input.call.args.item_ids
	named := [other | some other in input.call.args.item_ids; other == id]
	held := [item | some item in input.facts.order.items; item.item_id == id]
	count(named) > count(held)
}

deny contains {"reason": "items_unpaired", "detail": "give exactly one new item for each old one"} if {
	input.call.tool in swaps
	count(input.call.args.item_ids) != count(input.call.args.new_item_ids)
}

deny contains {"reason": "item_unchanged", "detail": "an item cannot replace itself"} if {
	input.call.tool in swaps
	some position, id in input.call.args.item_ids
	input.call.args.new_item_ids[position] == id
}

deny contains {"reason": "replacement_unavailable", "detail": "a new item must be the same product, and in stock"} if {
	input.call.tool in swaps
	input.facts.order != null
	count(surcharges) < count(input.call.args.new_item_ids)
}

# What each replacement costs over the old item, by position. Only a variant of that product that is in stock has one.
surcharges[position] := cents(new.price) - cents(old.price) if {
	some position, id in input.call.args.item_ids
	old := [item | some item in input.facts.order.items; item.item_id == id][0]
	new := input.facts.variants[old.product_id][input.call.args.new_item_ids[position]]
	new.available
}

cents(dollars) := round(dollars * 100)
