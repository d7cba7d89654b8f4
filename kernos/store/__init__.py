"""The ledger, and the approvals, capabilities and budgets committed with it."""
