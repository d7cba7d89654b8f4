keys: [issuer.pub]
signing_key: issuer.key

tools:
  orders.get:
    writes: false
    scopes: [{from: template, template: "orders:order:{order_id}"}]
  orders.refund:
    writes: true
    kind: refund
    amount: amount
    scopes: [{from: template, template: "orders:order:{order_id}"}]

remits:
  support:
    roles: [support]
    tools: ["orders.*"]
    scopes: ["orders:*"]
    autonomy: autonomous
    limits: [{tools: [orders.refund], total: 500}]
    ttl: 15m
    lifetime: 8h
