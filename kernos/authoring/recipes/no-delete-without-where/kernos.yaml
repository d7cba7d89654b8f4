tools:
  ledger.execute:
    writes: true
    scopes: [{from: sql, arg: query, dialect: postgres}]
