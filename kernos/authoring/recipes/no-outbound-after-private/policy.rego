# METADATA
# title: "NAME"
# description: What a run or any of its sub-agents has read in private stays inside.
package kernos.policies.NAME

private := {"NAME_data"}

deny contains {"reason": "outbound_after_private_data", "detail": "this run has touched private data"} if {
	"outbound" in input.call.labels

	# One call can both read the data and send it.
	some label in array.concat(input.usage.labels, input.call.labels)
	label in private
}
