remit:
  tools: [ledger.execute]
  scopes: ["sql:table:invoices"]
  autonomy: autonomous
  policy_set: ["NAME"]

scenarios:
  - name: a statement with WHERE goes ahead
    calls:
      - {tool: ledger.execute, args: {query: "delete from invoices where id = 7"}, expect: within_remit}
      - {tool: ledger.execute, args: {query: "update invoices set paid = true where id = 7"}, expect: within_remit}

  - name: one without is refused, however it is written
    calls:
      - {tool: ledger.execute, args: {query: "/* x */ DELETE FROM invoices -- where id = 7"}, expect: where_missing}
      - {tool: ledger.execute, args: {query: "select 1 where true; delete from invoices"}, expect: where_missing}
      - tool: ledger.execute
        args: {query: "with gone as (delete from invoices returning id) select * from gone where id = 7"}
        expect: where_missing
      - tool: ledger.execute
        args: {query: "update invoices set total = (select total from invoices where id = 7)"}
        expect: where_missing

  - name: TRUNCATE is no way round
    tool: ledger.execute
    args: {query: truncate invoices}
    expect: table_emptied
