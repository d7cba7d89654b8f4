remit:
  tools: [payments.issue]
  scopes: ["payments:account:*"]
  autonomy: autonomous
scenarios:
  - {name: an open account is paid, tool: payments.issue, args: {account: acct-2291, amount: 10}, expect: within_remit}
  - {name: a frozen one is not, tool: payments.issue, args: {account: acct-0417, amount: 10}, expect: frozen_account}
