bundle:
  file: team-2.tar.gz
  keys:
  - bundle.pub
  name: team
keys:
- issuer.pub
service:
  session_ttl: 36500d
signing_key: issuer.key
state_folder: state
store: state.db
tools:
  crm.lookup:
    scopes: none
    writes: false
  fs.read:
    scopes:
    - arg: path
      from: path
    writes: false
  http.get:
    scopes:
    - arg: url
      from: url
    writes: false
  ledger.query:
    scopes:
    - arg: query
      dialect: postgres
      from: sql
    writes: false
  model.search:
    cost:
      tokens: 10
      usd: 0.1
    scopes: none
    writes: false
  odd.echo:
    scopes: none
    writes: false
  payments.gift:
    amount: amount
    args:
      properties:
        account:
          type: string
      required:
      - account
      type: object
    kind: "gift \"card\", '\xE9' {a.b}=$1\\%?"
    scopes:
    - from: template
      template: payments:account:{account}
    writes: true
  payments.issue:
    amount: amount
    args:
      properties:
        account:
          type: string
      required:
      - account
      type: object
    kind: payment.issue
    scopes:
    - from: template
      template: payments:account:{account}
    writes: true
