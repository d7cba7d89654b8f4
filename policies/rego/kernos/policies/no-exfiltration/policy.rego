# METADATA
# title: no-exfiltration
# description: Outside content can instruct a model, so what it has read in private must not leave unseen.
package kernos.policies["no-exfiltration"]

import data.kernos.supervision

# METADATA
# scope: rule
# title: Private data could leave after outside content came in
# description: |
#   Under the policy `no-exfiltration`, an `outbound` call once its delegation tree has touched both a data class
#   and `untrusted` content. The approver is the requester's manager, else role `admin`.
# custom:
#   reason: possible_exfiltration
#   verdict: approval_required
require_approval contains {"reason": "possible_exfiltration", "approver": supervision.manager, "detail": detail} if {
	"outbound" in input.call.labels
	"untrusted" in input.usage.labels
	count(_private) > 0
	detail := concat("", [
		"the call sends data out, and its delegation tree has touched both outside content and ",
		concat(", ", sort(_private)),
	])
}

# What the call itself touches can leave with it. Outside content that it brings cannot have steered it.
_private contains label if {
	some label in array.concat(input.usage.labels, input.call.labels)
	label in object.keys(input.core.data_classes)
}
