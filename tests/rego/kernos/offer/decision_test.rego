package kernos.offer_test

import data.kernos.offer
import data.kernos.testing

_offer(claims, revoked) := decision if {
	facts := {
		"now": testing.now, "remit": object.union(testing.remit, claims), "revoked": revoked,
		"tools": ["ledger.query", "fs.read", "http.get"],
		"scopes": ["docs:resource:memo://a/1", "docs:resource:memo://b/1"],
	}
	decision := offer.decision with input as facts with data.kernos.bundle as testing.bundle([])
}

test_only_the_tools_that_the_remit_names_are_offered if {
	_offer({"tools": ["http.get", "ledger.*", "clock.now"]}, false).tools == ["ledger.query", "http.get"]
}

test_only_the_scopes_that_the_remit_covers_are_offered if {
	_offer({"scopes": ["docs:resource:memo://a/*"]}, false).scopes == ["docs:resource:memo://a/1"]
}

test_an_invalid_remit_is_offered_nothing[reason] if {
	some reason, decision in {
		"remit_not_yet_valid": _offer({"nbf": testing.now + 1}, false),
		"remit_expired": _offer({"exp": testing.now}, false),
		"remit_revoked": _offer({}, true),
		"policy_error": _offer({}, null),
	}
	[decision.verdict, decision.reason] == ["deny", reason]
	not decision.tools
}
