# Invented data. A call is expected to be allowed and to succeed, and sees this `state`, unless it says otherwise.
state:
  users:
    noor:
      payment_methods:
        credit_card_1: {source: credit_card}
        paypal_1: {source: paypal}
        gift_card_1: {source: gift_card, balance: 4.2}
    piet:
      payment_methods: {credit_card_2: {source: credit_card}}
  orders:
    "#1": &order
      user_id: noor
      status: pending
      items: [{item_id: kettle-white, product_id: kettle, price: 30.1}]
      payment_history: [{payment_method_id: credit_card_1, amount: 30.1}]
    "#2": {<<: *order, status: delivered}
    "#3": {<<: *order, user_id: piet}
  products:
    kettle:
      variants:
        kettle-white: {available: true, price: 30.1}
        kettle-steel: {available: true, price: 34.3}
        kettle-copper: {available: true, price: 34.31}
        kettle-red: {available: false, price: 30.1}

episodes:
  - id: the agent serves one customer, once it has found them
    calls:
      - {tool: find_user_id_by_email, args: {email: nor@example.com}, result: no such user, ok: false}
      - {tool: get_user_details, args: {user_id: noor}, expect: customer_unidentified}
      - {tool: get_order_details, args: {order_id: "#1"}}
      - {tool: cancel_pending_order, args: {order_id: "#1", reason: no longer needed}, expect: customer_unidentified}
      - &find_noor {tool: find_user_id_by_email, args: {email: noor@example.com}, result: noor}
      - {tool: modify_user_address, args: {user_id: noor, city: Tulsa}}
      - {tool: find_user_id_by_email, args: {email: piet@example.com}, result: piet}
      - {tool: get_user_details, args: {user_id: piet}, expect: another_customer}
      - {tool: get_order_details, args: {order_id: "#3"}, expect: another_customer}

  - id: an order is read, and then cancelled
    calls:
      - *find_noor
      - {tool: cancel_pending_order, args: {order_id: "#9", reason: no longer needed}, expect: order_unknown}
      - {tool: get_order_details, args: {order_id: "#2"}}
      - {tool: cancel_pending_order, args: {order_id: "#2", reason: no longer needed}, expect: wrong_status}
      - {tool: cancel_pending_order, args: {order_id: "#1", reason: no longer needed}, expect: order_unread}
      - {tool: get_order_details, args: {order_id: "#1"}}
      - {tool: cancel_pending_order, args: {order_id: "#1", reason: too dear}, expect: cancel_reason}
      - {tool: cancel_pending_order, args: {order_id: "#1", reason: no longer needed}}

  - id: items are swapped once, and a try that failed does not count
    calls:
      - *find_noor
      - {tool: get_order_details, args: {order_id: "#1"}}
      - tool: modify_pending_order_items
        args: &swap {order_id: "#1", item_ids: [kettle-white], new_item_ids: [kettle-steel], payment_method_id: gift_card_1}
        ok: false
      - {tool: modify_pending_order_items, args: {<<: *swap, new_item_ids: []}, expect: items_unpaired}
      - {tool: modify_pending_order_items, args: {<<: *swap, new_item_ids: [kettle-white]}, expect: item_unchanged}
      - {tool: modify_pending_order_items, args: {<<: *swap, new_item_ids: [kettle-red]}, expect: replacement_unavailable}
      - {tool: modify_pending_order_items, args: {<<: *swap, new_item_ids: [toaster]}, expect: replacement_unavailable}
      - {tool: modify_pending_order_items, args: {<<: *swap, new_item_ids: [kettle-copper]}, expect: gift_card_short}
      - {tool: modify_pending_order_items, args: *swap}
      - {tool: modify_pending_order_address, args: {order_id: "#1", city: Tulsa}, expect: order_closed}

  - id: an order moves to another payment method
    calls:
      - *find_noor
      - {tool: get_order_details, args: {order_id: "#1"}}
      - {tool: modify_pending_order_payment, args: {order_id: "#1", payment_method_id: credit_card_1}, expect: payment_unchanged}
      - {tool: modify_pending_order_payment, args: {order_id: "#1", payment_method_id: credit_card_2}, expect: payment_not_on_file}
      - {tool: modify_pending_order_payment, args: {order_id: "#1", payment_method_id: gift_card_1}, expect: gift_card_short}
      - {tool: modify_pending_order_payment, args: {order_id: "#1", payment_method_id: paypal_1}}

  - id: a return is refunded
    calls:
      - *find_noor
      - {tool: get_order_details, args: {order_id: "#2"}}
      - tool: return_delivered_order_items
        args: {order_id: "#2", item_ids: [kettle-white, kettle-white], payment_method_id: credit_card_1}
        expect: item_not_ordered
      - tool: return_delivered_order_items
        args: {order_id: "#2", item_ids: [kettle-white], payment_method_id: paypal_1}
        expect: refund_elsewhere
      - tool: return_delivered_order_items
        args: {order_id: "#2", item_ids: [kettle-white], payment_method_id: gift_card_1}
