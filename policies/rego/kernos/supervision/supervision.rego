# METADATA
# title: Who supervises a run
# description: For the core rules and for policies, which may use `data.kernos.supervision.manager` as an approver.
package kernos.supervision

# METADATA
# scope: document
# description: The requester's manager; role `admin` if there is none, or if they manage themselves.
default manager := {"role": "admin"}

manager := {"user": input.remit.requested_by.manager} if {
	is_string(input.remit.requested_by.manager)
	input.remit.requested_by.manager != ""
	not _self_managed
}

_self_managed if {
	is_string(input.remit.requested_by.id)
	_folded(input.remit.requested_by.manager) == _folded(input.remit.requested_by.id)
}

_folded(id) := lower(trim_space(id))

# METADATA
# title: A supervised write needs the manager
# description: Under the policies `supervised-writes` and `finance-default`, any write by a `supervised` remit.
# custom:
#   reason: supervised_write
#   verdict: approval_required
write_approval := {
	"reason": "supervised_write",
	"approver": manager,
	"detail": "the call writes, and the remit's autonomy is supervised",
} if {
	input.call.writes == true
	input.remit.autonomy == "supervised"
}
