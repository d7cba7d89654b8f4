features:
  remote:
    check-version: false
project:
  roots:
    - policies/rego
    - tests/rego
