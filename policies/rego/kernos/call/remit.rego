package kernos.call

import data.kernos.validity

# METADATA
# title: The remit has not started
# description: Its `nbf` lies in the future. Wait, or compare the issuer's clock with this machine's.
# custom:
#   reason: remit_not_yet_valid
#   verdict: deny
clear_of contains "remit_not_yet_valid" if validity.started(input.now, object.get(input.remit, "nbf", null))

detail_of["remit_not_yet_valid"] := validity.early_detail(input.now, input.remit.nbf)

# METADATA
# title: The remit has expired
# description: Its `exp` has passed. Issue a new remit.
# custom:
#   reason: remit_expired
#   verdict: deny
clear_of contains "remit_expired" if validity.unexpired(input.now, input.remit.exp)

detail_of["remit_expired"] := validity.expired_detail(input.now, input.remit.exp)

# METADATA
# title: The remit was revoked
# description: Revoking a remit stops it, the remits derived from it, and their unused capabilities.
# custom:
#   reason: remit_revoked
#   verdict: deny
clear_of contains "remit_revoked" if input.core.revoked == false

detail_of["remit_revoked"] := validity.revoked_detail if input.core.revoked == true

# METADATA
# title: The remit belongs to another run
# description: A remit with a `run` claim serves only requests whose `run_id` is the same.
# custom:
#   reason: remit_run_mismatch
#   verdict: deny
clear_of contains "remit_run_mismatch" if object.get(input.remit, "run", null) in [null, input.call.run_id]

detail_of["remit_run_mismatch"] := detail if {
	is_string(input.remit.run)
	detail := concat("", ["the remit is bound to run ", input.remit.run, ", and the call names ", _named])
}

default _named := "no run_id"

_named := concat("", ["run ", input.call.run_id]) if is_string(input.call.run_id)
