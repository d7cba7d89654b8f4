# Every gateway. It holds public keys only, and asks the stock OPA beside it.
keys: [issuer.pub]
store: ${KERNOS_STORE}
engine:
  url: ${OPA_URL}
  token: ${OPA_TOKEN}
service:
  issuer: ${ISSUER_URL}
tools:
  ledger.query: {writes: false, scopes: [{from: sql, arg: query, dialect: postgres}]}
  payments.issue:
    writes: true
    kind: payment.issue
    amount: amount
    scopes: [{from: template, template: "payments:account:{account}"}]
