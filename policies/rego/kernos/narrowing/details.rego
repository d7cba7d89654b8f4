package kernos.narrowing

_detail["tools"] := concat("", ["the parent's tools do not cover ", min(_beyond.tools)])

_detail["scopes"] := concat("", ["the parent's scopes do not cover ", min(_beyond.scopes)])

_detail["grants"] := concat("", ["the parent lacks the grant ", min(_beyond.grants)])

_detail[field] := concat("", [field, " cannot exceed the parent's ", json.marshal(input.parent.spend[name])]) if {
	some name in ["tokens", "usd", "calls"]
	field := concat(".", ["spend", name])
}

_detail["exp"] := concat("", ["the child would outlive its parent, which expires in ", seconds, " s"]) if {
	seconds := json.marshal(floor(input.parent.exp - input.now))
}

_detail["nbf"] := "the child would start before its parent"

_detail["autonomy"] := concat("", ["autonomy cannot exceed the parent's, which is ", input.parent.autonomy])

_detail["policy_set"] := concat("", ["the child would drop the parent's policy ", min(_beyond.policy_set)])

_detail["requested_by"] := "requested_by cannot differ from the parent's"

_detail["run"] := concat("", ["the parent is bound to run ", input.parent.run, ", so the child needs a run too"]) if {
	_run_dropped
}

_detail["run"] := concat("", ["run ", input.child.run, " belongs to another delegation tree"]) if {
	input.run_taken == true
	is_string(input.child.run)
}

_detail["limits"] := "the child would drop or change one of the parent's limits"

_detail["holder"] := "the parent is bound to a holder's key, so the child needs one too"
