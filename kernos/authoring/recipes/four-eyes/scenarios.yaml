remit:
  tools: [vendors.change_account]
  scopes: ["vendors:vendor:*"]
  autonomy: autonomous
  policy_set: ["NAME"]
  requested_by: {id: u-ann}

scenarios:
  - name: one approval is not enough
    tool: vendors.change_account
    args: {vendor: acme, account: acct-2}
    approved_by: [{id: u-fay, role: finance_admin}]
    expect: two_approvers_needed

  - name: two people let the call run
    tool: vendors.change_account
    args: {vendor: acme, account: acct-2}
    approved_by: [{id: u-fay, role: finance_admin}, {id: u-gus, role: finance_admin}]
    expect: approved
