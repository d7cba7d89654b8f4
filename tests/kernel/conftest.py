import pytest

RULES = """package kernos.policies.rules

deny contains {"reason": "blocked_account"} if {
	input.call.kind == "payment.issue"
	input.call.args.account == "frozen"
}

require_approval contains {"reason": "new_supplier", "approver": {"role": "buyer"}, "sla": "4h", "escalate_to": {"user": "u-cfo"}} if {
	input.call.kind == "payment.issue"
	input.call.args.account == "new"
}

require_approval contains {"reason": "file_write", "approver": {"role": "finance_admin"}} if input.call.tool == "fs.write"
"""  # noqa: E501


@pytest.fixture(scope="module")
def site(new_site, new_store):
    return new_site({"rules.rego": RULES}, store=new_store(), approvals={"max_pending": 3})
