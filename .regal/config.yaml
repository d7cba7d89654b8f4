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
  idiomatic:
    directory-package-mismatch:
      level: error
      exclude-test-suffix: true
      # An author's policy folder is flat.
      ignore:
        files:
          - "bundles/**"
          - "dist/**"
          - "examples/**"
          - "kernos/authoring/recipes/**"
          - "kernos/cli/starter/**"
          - "kernos/gateway/hooks/starter/**"
    # Wasm has no `array.flatten` of its own.
    use-array-flatten:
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
        - data.kernos.payment_thresholds
        # The examples' own data.
        - data.frozen_accounts
        - data.limits.*
  performance:
    with-outside-test-context:
      level: error
      # Fixtures and the functions that tests share run only in tests.
      ignore:
        files:
          - "**/kernos/testing/**"
          - "*_test.rego"
  style:
    # Functions look up bundle data by its full path: passing it whole would copy it on every decision.
    external-reference:
      level: ignore
    messy-rule:
      level: error
      # Each check stands beside the sentence that explains its refusal.
      ignore:
        files:
          - "**/kernos/call/*.rego"
    prefer-snake-case:
      level: error
      # In a recipe, NAME stands for the policy's name.
      ignore:
        files:
          - "kernos/authoring/recipes/**"
