# METADATA
# description: A policy whose results a test chooses, well formed or not.
package kernos.policies.fixture_b

deny := input.call.args.b.deny

require_approval := input.call.args.b.require_approval
