# METADATA
# title: "NAME"
# description: The list is looked up for each payment, so a change to it needs no new policy.
package kernos.policies.NAME

deny contains {"reason": "vendor_not_listed", "detail": "no approved vendor has this id and this account"} if {
	input.call.tool == "vendors.pay"
	not [input.call.args.account] in input.facts.NAME_vendor.rows
}
