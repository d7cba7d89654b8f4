# Each scenario goes through the whole real path: a signed remit, derived scopes, OPA and a throwaway store.
remit:
  tools: [payments.issue]
  scopes: ["payments:account:*"]
  autonomy: autonomous

scenarios:
  - name: a frozen account is never paid
    tool: payments.issue
    args: {account: frozen, amount: 100}
    expect: blocked_account

  - name: splitting a payment does not avoid the CFO
    calls:
      - {tool: payments.issue, args: {account: ops, amount: 30000}, expect: within_remit}
      - {tool: payments.issue, args: {account: ops, amount: 30000}, expect: very_large_payment}
