"""A site for the adapters' tests, and tools whose effects are lines in a file, so that processes can share them."""

import json
from pathlib import Path

from tests.support.site import TOOLS

POLICY = """package kernos.policies.payments

require_approval contains {"reason": "large_payment", "approver": {"role": "finance_admin"}} if {
	input.call.kind == "payment.issue"
	input.call.amount >= 5000
}

deny contains {"reason": "frozen_account"} if {
	input.call.tool == "payments.issue"
	input.call.args.account == "frozen"
}

deny contains {"reason": "no_rush"} if {
	input.call.tool == "payments.issue"
	object.get(input.call.args, "rush", false) != false
}
"""
PAY = TOOLS["payments.issue"]
LARGE, SMALL = {"account": "acme", "amount": 9000}, {"account": "acme", "amount": 10}
SCOPES = ["payments:account:*", "crm:*"]


def agent_site(new_site, **settings):
    site = new_site({"payments.rego": POLICY}, always=["payments"], **settings)
    tools = {
        "payments.issue": PAY,
        "crm.lookup": {"writes": False, "scopes": "none", "redact": {"pii": ["ssn"]}},
        "drafts.delete": {"writes": False, "scopes": "none"},
        "customers.erase": {"writes": False, "scopes": "none"},
        "drafts.erase": {"writes": False, "scopes": "none"},
        "fs.read": {"writes": False, "scopes": [{"from": "path", "arg": "path", "root": str(site.files)}]},
    }
    site.configure(tools=tools)
    return site


def functions(book):
    def pay(account: str, amount: int, rush: bool = False) -> str:
        """Pay a supplier."""
        if account == "broken":
            raise RuntimeError("the bank is closed")
        with Path(book).open("a") as file:
            print(json.dumps({"account": account, "amount": amount}), file=file)
        return f"paid {amount}"

    def lookup(prose: bool = False) -> object:
        """Look a customer up."""
        return "Ana has ssn 078-05-1120" if prose else {"name": "Ana", "ssn": "078-05-1120"}

    def fs_read(path: str) -> str:
        """Read a file."""
        return Path(path).read_text()

    return [pay, lookup, fs_read]


def paid(book):
    return [json.loads(line) for line in book.read_text().splitlines()] if book.exists() else []
