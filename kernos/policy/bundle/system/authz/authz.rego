# METADATA
# title: What may be asked of a stock OPA that runs with --authorization=basic
# description: It ships in each signed bundle, since a bundle that owns every root erases any policy loaded beside it.
package system.authz

# Filled in when a bundle is built.
_entries := []

_labels := opa.runtime().config.labels

# METADATA
# description: Decisions, health and status; nothing else.
# entrypoint: true
default allow := false

allow if {
	input.method == "GET"
	input.path == ["health"]
}

allow if {
	input.method == "GET"
	input.path == ["v1", "status"]
	_known_caller
}

allow if {
	input.method == "POST"
	input.path in {["v1", "data", "kernos", entry, "decision"] | some entry in _entries}

	# Other parameters, such as explain, would show the bundle's rules and data.
	object.keys(input.params) - {"strict-builtin-errors", "provenance"} == set()

	# One key may sign several bundles, and none of the others may stand in for this one.
	_labels.kernos_bundle == data.kernos.bundle.name
	_known_caller
}

_known_caller if _labels.kernos_token == "none"

_known_caller if _labels.kernos_token == concat(":", ["sha256", crypto.sha256(input.identity)])
