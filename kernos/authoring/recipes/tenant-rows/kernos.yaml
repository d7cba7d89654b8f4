tools:
  tenant.query:
    run: sql
    database: postgresql://agent@localhost/app
    writes: false
    session: {app.tenant: "{remit.requested_by.tenant}"}
  ledger.query:
    writes: false
    scopes: [{from: sql, arg: query, dialect: postgres}]
