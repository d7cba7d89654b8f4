tools:
  vendors.change_account:
    writes: true
    scopes: [{from: template, template: "vendors:vendor:{vendor}"}]
    args:
      type: object
      required: [vendor, account]
      properties: {vendor: {type: string}, account: {type: string}}
