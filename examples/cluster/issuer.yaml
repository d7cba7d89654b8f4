# The one machine with the signing key. It follows the bundle itself, with a private OPA.
keys: [issuer.pub]
signing_key: issuer.key
store: ${KERNOS_STORE}
bundle:
  name: team
  url: ${BUNDLE_URL}
  keys: [bundle.pub]
