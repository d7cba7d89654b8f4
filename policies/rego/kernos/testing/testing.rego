# METADATA
# title: Fixtures for policy tests
# description: |
#   Left out of bundles. For example:
#
#       call := testing.call({"call": {"kind": "payment.issue", "amount": 9000}})
#       count(payments.require_approval) == 1 with input as call
#       testing.decide(["payments"], call).reason == "large_payment"
package kernos.testing

now := 1800000000

# METADATA
# description: The claims of a remit that holds at `now` and covers every tool and scope.
remit := {
	"rid": "rem_test",
	"ancestors": [],
	"exp": now + 3600,
	"tools": ["*"],
	"scopes": ["*"],
	"grants": [],
	"autonomy": "autonomous",
	"policy_set": [],
	"requested_by": {"id": "u-ana", "role": "clerk", "manager": "u-tom"},
}

# METADATA
# description: |
#   The whole input of a read that the core rules allow, with the overrides merged in. Objects merge key by key.
#   Unless it is given, `usage.running_total` is the call's amount.
call(overrides) := object.union(
	{
		"now": now,
		"remit": remit,
		"call": {
			"tool": "example.read", "args": {}, "run_id": null, "kind": null,
			"amount": null, "currency": null, "writes": false, "system_of_record": false,
			"labels": [], "sql": [], "commands": [], "http": null,
		},
		"scopes": ["example:tool:read"],
		"write_scopes": [],
		"targets": [],
		"facts": {},
		"usage": {
			"calls": 0, "tokens": 0, "usd": 0, "amounts": {}, "totals": {}, "labels": [], "tools": {},
			"running_total": max([0, object.get(overrides, ["call", "amount"], 0)]),
		},
		"core": {
			"contract": 1, "revoked": false, "problem": null, "read_only": false, "places": [], "own_files": [],
			"data_classes": {}, "always": [], "budgets": [], "unattended": false, "unavailable": null,
			"approval": {"given": [], "rejected": false, "queue_full": false},
		},
	},
	overrides,
)

# METADATA
# description: The data of a bundle that holds the named policies and has them always on.
bundle(policies) := {
	"revision": "test",
	"contract": 1,
	"name": "test",
	"version": 1,
	"policies": {name: true | some name in policies},
	"always": policies,
	"expires_at": null,
}

# METADATA
# description: The decision of the core rules and the named policies on `call(overrides)`.
decide(policies, overrides) := decision if {
	facts := call(overrides)
	described := bundle(policies)
	decision := data.kernos.call.decision with input as facts with data.kernos.bundle as described
}
