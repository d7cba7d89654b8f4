# METADATA
# description: A policy whose results a test chooses, well formed or not.
package kernos.policies["fixture-a"]

deny := input.call.args.a.deny

require_approval := input.call.args.a.require_approval
