package kernos.policies.accounts

deny contains {"reason": "frozen_account", "detail": "this account is frozen"} if {
	some account in data.frozen_accounts
	concat(":", ["payments", "account", account]) in input.scopes
}
