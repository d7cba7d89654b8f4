features:
  remote:
    check-version: false
project:
  roots:
    - policies/rego
    - tests/rego
rules:
  bugs:
    # `opa fmt` writes `if { true }` on an `else` that holds whenever its value is defined.
    constant-condition:
      level: ignore
  imports:
    unresolved-reference:
      level: error
      # Bundle data, which the builder writes or an operator replaces.
      except-paths:
        - data.kernos.bundle
        - data.kernos.bundle.*
        - data.kernos.floor
        - data.kernos.floor.*
  performance:
    with-outside-test-context:
      level: error
      # These fixtures run only in tests.
      ignore:
        files:
          - "**/kernos/testing/**"
  style:
    # Functions look up bundle data by its full path: passing it whole would copy it on every decision.
    external-reference:
      level: ignore
