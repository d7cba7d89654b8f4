# The bundle that the publisher builds and signs.
name: team
policies: [policies]
always: [finance-default, accounts]
data:
  frozen_accounts: [acct-0417]
lifetime: 30d
config: gateway.yaml
