# METADATA
# title: Whether this bundle may decide
# description: Every entry point answers through here, so none decides on a stale bundle or leaves a gap undecided.
package kernos.freshness

# METADATA
# description: The bundle says what it is, and is within its lifetime.
current(now) if {
	is_number(now)
	is_string(data.kernos.bundle.revision)
	data.kernos.bundle.expires_at == null
} else if {
	is_number(now)
	is_string(data.kernos.bundle.revision)
	is_number(data.kernos.bundle.expires_at)
	now < data.kernos.bundle.expires_at
}

# METADATA
# title: The policy bundle is past its lifetime
# description: The bundle was built with a lifetime, and no newer one has arrived. Publish a new version.
# custom:
#   reason: policy_stale
#   verdict: deny
stale(now) := {"reason": "policy_stale", "detail": detail} if {
	is_number(now)
	is_number(data.kernos.bundle.expires_at)
	now >= data.kernos.bundle.expires_at
	age := json.marshal(floor(now - data.kernos.bundle.expires_at))
	detail := concat("", ["the policy bundle's lifetime ended ", age, " s ago; publish a new version"])
}

# METADATA
# title: The policy could not decide
# description: |
#   A policy failed or gave a malformed result, or the bundle does not fit this version of Kernos.
#   The detail names the cause; `kernos policy check` finds most of them.
# custom:
#   reason: policy_error
#   verdict: deny
undecided := answer({
	"reason": "policy_error",
	"detail": "the input or the bundle's data lacks a fact that the core rules need, or has one of the wrong type",
})

# METADATA
# description: A whole answer. An outcome that states no verdict is a deny.
answer(outcome) := object.union({"verdict": "deny", "revision": _revision, "enforces": enforces}, outcome)

# METADATA
# description: The claims that these rules know and older ones do not. Kernos denies a remit with one that is not here.
enforces := ["limits"]

default _revision := "unknown"

_revision := data.kernos.bundle.revision if {
	is_string(data.kernos.bundle.revision)
	data.kernos.bundle.revision != ""
}
