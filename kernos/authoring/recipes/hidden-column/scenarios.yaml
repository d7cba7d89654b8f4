remit:
  tools: [ledger.query]
  scopes: ["sql:table:employees"]
  policy_set: ["NAME"]

scenarios:
  - name: the other columns stay open
    calls:
      - {tool: ledger.query, args: {query: "select name, team from employees"}, expect: within_remit}
      - {tool: ledger.query, args: {query: "select count(*) from employees"}, expect: within_remit}

  - name: every way to the column needs the grant
    calls:
      - {tool: ledger.query, args: {query: "select salary from employees"}, expect: grant_missing}
      - {tool: ledger.query, args: {query: "select * from employees"}, expect: grant_missing}
      - {tool: ledger.query, args: {query: "select to_json(e) from employees e"}, expect: grant_missing}
      - {tool: ledger.query, args: {query: "select name from employees order by salary"}, expect: grant_missing}

  - name: the grant serves HR
    remit: {grants: [NAME_columns], requested_by: {id: u-hal, role: hr}}
    tool: ledger.query
    args: {query: select salary from employees}
    expect: within_remit

  - name: it serves nobody else
    remit: {grants: [NAME_columns], requested_by: {id: u-sam, role: sales}}
    calls:
      - {tool: ledger.query, args: {query: "select salary from employees"}, expect: column_for_hr_only}
      - {tool: ledger.query, args: {query: "select name from employees"}, expect: within_remit}
