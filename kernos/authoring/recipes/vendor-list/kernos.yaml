tools:
  erp.query: {run: sql, database: erp.db, writes: false}
  vendors.pay:
    writes: true
    kind: payment.issue
    amount: amount
    scopes: [{from: template, template: "vendors:vendor:{vendor}"}]
    args:
      type: object
      required: [vendor, account, amount]
      properties: {vendor: {type: string}, account: {type: string}, amount: {type: number}}
facts:
  NAME_vendor:
    before: [vendors.pay]
    lookup:
      tool: erp.query
      args: {query: "select account from vendors where id = :id and approved", params: {id: "{args.vendor}"}}
