# METADATA
# title: "NAME"
# description: The data class hides the columns from a remit without its grant. With it, only HR may see them.
package kernos.policies.NAME

deny contains {"reason": "column_for_hr_only", "detail": "name only the columns that you need"} if {
	"NAME_columns" in input.call.labels
	object.get(input.remit, ["requested_by", "role"], "") != "hr"
}
