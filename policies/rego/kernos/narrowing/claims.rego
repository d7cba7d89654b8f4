package kernos.narrowing

import data.kernos.scope
import data.kernos.toolset

# The claims that are shown to be no wider in the child.
_kept contains field if {
	some field, extra in _beyond
	count(extra) == 0
}

_kept contains concat(".", ["spend", name]) if {
	some name in ["tokens", "usd", "calls"]
	_at_most(_ceiling(input.child, name), _ceiling(input.parent, name))
}

_kept contains "exp" if _at_most(input.child.exp, input.parent.exp)

_kept contains "nbf" if object.get(input.parent, "nbf", null) == null

_kept contains "nbf" if {
	is_number(input.child.nbf)
	input.parent.nbf <= input.child.nbf
}

_kept contains "autonomy" if _rank[input.child.autonomy] <= _rank[input.parent.autonomy]

_kept contains "requested_by" if {
	object.get(input.child, "requested_by", null) == object.get(input.parent, "requested_by", null)
}

_kept contains "run" if {
	input.run_taken == false
	not _run_dropped
}

_kept contains "limits" if {
	kept := _owned_limits(input.parent)
	array.slice(_owned_limits(input.child), 0, count(kept)) == kept
}

_kept contains "holder" if object.get(input.parent, "holder", null) == null

_kept contains "holder" if is_string(input.child.holder)

_owned_limits(claims) := [object.union({"set_by": claims.rid}, entry) | some entry in claims.limits]

_rank := {"observe": 0, "propose": 1, "supervised": 2, "autonomous": 3}

_run_dropped if {
	object.get(input.parent, "run", null) != null
	not is_string(object.get(input.child, "run", null))
}

_beyond["tools"] := {tool | some tool in added; not toolset.covered(tool, held)} if {
	held := _members(input.parent.tools)
	added := _members(input.child.tools) - held
}

_beyond["scopes"] := {wanted | some wanted in added; not scope.covered(wanted, held)} if {
	held := _members(input.parent.scopes)
	added := _members(input.child.scopes) - held
}

_beyond["grants"] := _members(input.child.grants) - _members(input.parent.grants)

_beyond["policy_set"] := _members(input.parent.policy_set) - _members(input.child.policy_set)

_members(list) := {member | some member in list} if is_array(list)

_ceiling(claims, name) := object.get(claims, ["spend", name], null)

_at_most(_, null) := true

_at_most(value, limit) if {
	is_number(value)
	is_number(limit)
	value <= limit
}
