package kernos.call

import data.kernos.freshness

# Rego orders values of different types without complaint, so the types are settled before any check reads them.
_decidable if {
	input.core.contract == data.kernos.bundle.contract
	freshness.current(input.now)
	is_string(input.call.tool)
	is_boolean(input.call.system_of_record)
	is_array(input.scopes)
	is_array(input.remit.tools)
	is_array(input.remit.scopes)
	is_array(input.remit.grants)
	is_array(input.core.places)
	is_array(input.core.budgets)
	is_object(input.core.data_classes)
}

_other_contract := {"reason": "policy_error", "detail": detail} if {
	input.core.contract != data.kernos.bundle.contract
	detail := concat("", [
		"the bundle was built for input contract ", json.marshal(data.kernos.bundle.contract),
		", and this Kernos speaks contract ", json.marshal(input.core.contract), "; build the bundle again",
	])
}
