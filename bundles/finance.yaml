# An accounts-payable bundle: the reference policy for finance, and the team's own rule with its data.
name: finance
policies: [finance]
always: [finance-default, payments]
data:
  frozen_accounts: [acct-0417, acct-0982]
lifetime: 30d
