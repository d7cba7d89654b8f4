# What a replay cannot show: a warning, and a call that is under way or was rolled back.
remit: {tools: ["retail.*"], scopes: ["retail:*"], autonomy: autonomous}

scenarios:
  - name: reading an order for a stranger is warned of
    facts:
      order: &order
        user_id: noor
        status: pending
        items: []
        payment_history: [{payment_method_id: paypal_1, amount: 30}]
    tool: retail.get_order_details
    args: {order_id: "#1"}
    expect: within_remit
    warnings: [customer_unidentified]

  - name: a swap that is under way closes the order
    <<: &cancel {tool: retail.cancel_pending_order, args: {order_id: "#1", reason: no longer needed}}
    facts:
      order: *order
      sign_ins: &noor {calls: [{outcome: succeeded, result: noor}]}
      order_calls:
        calls:
          - &read {tool: retail.get_order_details, outcome: succeeded}
          - {tool: retail.modify_pending_order_items, outcome: pending}
    expect: order_closed

  - name: a swap that was rolled back leaves it open
    <<: *cancel
    facts:
      order: *order
      sign_ins: *noor
      order_calls: {calls: [*read, {tool: retail.modify_pending_order_items, outcome: rolled_back}]}
    expect: within_remit
