remit:
  tools: [tenant.query, ledger.query]
  scopes: ["sql:table:accounts", "sql:table:invoices"]
  policy_set: ["NAME"]
  requested_by: {id: u-ann, tenant: acme}

scenarios:
  - name: only a filtered table can be read
    calls:
      - {tool: tenant.query, args: {query: "select * from accounts"}, expect: within_remit}
      - {tool: tenant.query, args: {query: "select * from accounts, invoices"}, expect: table_not_filtered}

  - name: a tool that sets no tenant cannot read it
    tool: ledger.query
    args: {query: select * from accounts}
    expect: tenant_not_set

  - name: nor can it under another spelling
    remit: {scopes: ["sql:table:*"]}
    calls:
      - {tool: ledger.query, args: {query: "select * from app.accounts"}, expect: tenant_not_set}
      - {tool: ledger.query, args: {query: 'select * from "ACCOUNTS"'}, expect: tenant_not_set}
      - {tool: ledger.query, args: {query: "select * from old_accounts"}, expect: within_remit}
      - {tool: tenant.query, args: {query: "select * from app.accounts"}, expect: table_not_filtered}

  - name: the SQL cannot choose another tenant
    tool: tenant.query
    args: {query: "set local app.tenant = 'other'; select * from accounts"}
    expect: scope_underivable

  - name: a remit with no tenant reads nothing
    remit: {requested_by: {id: u-ann}}
    tool: tenant.query
    args: {query: select * from accounts}
    expect: scope_underivable
