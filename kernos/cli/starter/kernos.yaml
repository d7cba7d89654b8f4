# Paths are relative to this file, and ${VAR} in a value reads the environment.
keys: [issuer.pub]        # whose remits are trusted
signing_key: issuer.key   # only where remits are issued
policies: [policies]      # your Rego, beside the built-in rules
always: [guardrails, no-exfiltration]   # policies that gate every remit
store: state.db           # or postgresql://…

data_classes:
  pii: ["sql:table:customers"]   # touching these scopes needs the grant

tools:
  ledger.query:
    writes: false
    scopes: [{from: sql, arg: query, dialect: postgres}]
  ledger.execute:
    writes: true
    scopes: [{from: sql, arg: query, dialect: postgres}]
  http.get:
    writes: false
    scopes: [{from: url, arg: url}]
    labels: [untrusted, outbound]   # it brings outside content in, and a URL can carry data out
  fs.read:
    writes: false
    scopes: [{from: path, arg: path}]
  payments.issue:
    writes: true
    kind: payment.issue
    amount: amount
    scopes: [{from: template, template: "payments:account:{account}"}]
    args:
      type: object
      required: [account, amount]
      properties:
        account: {type: string}
        amount: {type: number}
