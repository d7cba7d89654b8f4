tools:
  shop.query: {run: sql, database: shop.db, writes: false}
  orders.refund:
    writes: true
    amount: amount
    scopes: [{from: template, template: "orders:order:{order_id}"}]
    args:
      type: object
      required: [order_id, amount]
      properties: {order_id: {type: integer}, amount: {type: number}}
facts:
  NAME_order:
    before: [orders.refund]
    lookup:
      tool: shop.query
      args: {query: "select total from orders where id = :id", params: {id: "{args.order_id}"}}
  NAME_earlier:
    before: [orders.refund]
    history: {tools: [orders.refund], per: all, same: [order_id]}
