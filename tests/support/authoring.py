"""A policy for the tests of the authors' tools, and candidates that differ from it."""

PAYMENTS = """\
package kernos.policies.payments

deny contains {"reason": "frozen_account", "detail": "this account is frozen"} if {
	input.call.kind == "payment.issue"
	input.call.args.account == "frozen"
}

deny contains {"reason": "absurd_payment"} if {
	input.call.kind == "payment.issue"
	input.call.amount > 1000000
}

require_approval contains {"reason": "large_total", "approver": {"role": "finance_admin"}} if {
	input.call.kind == "payment.issue"
	input.usage.running_total >= 5000
}
"""


def pay(amount, account="acct-1", **more):
    return "payments.issue", {"account": account, "amount": amount, **more}


def candidate(site, name, text):
    """A folder beside the site's policies, by its name from there."""
    (site.folder / name).mkdir()
    (site.folder / name / "payments.rego").write_text(text)
    return name
