data_classes:
  NAME_columns: ["sql:column:employees.salary"]
tools:
  ledger.query:
    writes: false
    scopes: [{from: sql, arg: query, dialect: postgres}]
