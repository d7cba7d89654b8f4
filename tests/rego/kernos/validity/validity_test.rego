package kernos.validity_test

import data.kernos.validity

test_a_remit_holds_from_nbf_until_just_before_exp if {
	validity.holds(10, {"nbf": 10, "exp": 11}, false)
	validity.holds(10, {"exp": 10.5}, false)
	validity.holds(10, {"nbf": null, "exp": 11}, false)
}

test_the_first_fault_is_named[reason] if {
	some reason, [claims, detail] in {
		"remit_not_yet_valid": [{"nbf": 12.5, "exp": 5}, "starts in 3 s"],
		"remit_expired": [{"exp": 10}, "expired 0 s ago"],
		"remit_revoked": [{"nbf": null, "exp": 11}, "revoked"],
	}
	not validity.holds(10, claims, true)
	validity.refusal(10, claims, true).reason == reason
	contains(validity.refusal(10, claims, true).detail, detail)
}

test_mistyped_claims_do_not_hold if {
	every claims in [{}, {"exp": "11"}, {"exp": 11, "nbf": false}] {
		not validity.holds(10, claims, false)
	}
}
