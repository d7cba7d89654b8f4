remit:
  tools: [orders.refund]
  scopes: ["orders:order:*"]
  autonomy: autonomous
  policy_set: ["NAME"]

scenarios:
  - name: refunds add up to the total and no further, for each order
    facts:
      NAME_order: {rows: [[100]]}
    calls:
      - {tool: orders.refund, args: {order_id: 1, amount: 60}, expect: within_remit}
      - {tool: orders.refund, args: {order_id: 1, amount: 40.01}, expect: refund_over_total}
      - {tool: orders.refund, args: {order_id: 1, amount: 40}, expect: within_remit}
      - {tool: orders.refund, args: {order_id: 2, amount: 100}, expect: within_remit}

  - name: cents add up exactly
    facts:
      NAME_order: {rows: [["0.30"]]}
    calls:
      - {tool: orders.refund, args: {order_id: 3, amount: 0.1}, expect: within_remit}
      - {tool: orders.refund, args: {order_id: 3, amount: 0.2}, expect: within_remit}
      - {tool: orders.refund, args: {order_id: 3, amount: 0.01}, expect: refund_over_total}

  - name: an unknown order gets no refund
    facts:
      NAME_order: {rows: []}
    tool: orders.refund
    args: {order_id: 4, amount: 1}
    expect: refund_over_total
