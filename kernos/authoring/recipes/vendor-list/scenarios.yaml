remit:
  tools: [vendors.pay]
  scopes: ["vendors:vendor:*"]
  autonomy: autonomous
  policy_set: ["NAME"]

scenarios:
  - name: a listed vendor is paid to the listed account alone
    facts:
      NAME_vendor: {rows: [[acct-1]]}
    calls:
      - {tool: vendors.pay, args: {vendor: acme, account: acct-1, amount: 10}, expect: within_remit}
      - {tool: vendors.pay, args: {vendor: acme, account: acct-2, amount: 10}, expect: vendor_not_listed}

  - name: a vendor that is not on the list is not paid
    facts:
      NAME_vendor: {rows: []}
    tool: vendors.pay
    args: {vendor: nobody, account: acct-1, amount: 10}
    expect: vendor_not_listed
