# METADATA
# title: "NAME"
# description: No one person can redirect a vendor's payments. The requester never counts as an approver.
package kernos.policies.NAME

require_approval contains {
	"reason": "two_approvers_needed",
	"detail": "the call changes where a vendor is paid",
	"approver": {"role": "finance_admin"},
	"count": 2,
	"control": "FIN-1",
} if {
	input.call.tool == "vendors.change_account"
}
