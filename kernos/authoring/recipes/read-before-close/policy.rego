# METADATA
# title: "NAME"
# description: The agent must have looked at a ticket, and seen it resolved, before it closes it.
package kernos.policies.NAME

deny contains {"reason": "not_seen_resolved", "detail": "read the ticket first; only a resolved one is closed"} if {
	input.call.tool == "tickets.close"
	not seen_resolved
}

# Only the latest read counts, since a ticket can be reopened. One that failed may still have a result.
seen_resolved if {
	reads := input.facts.NAME_reads.calls
	latest := reads[count(reads) - 1]
	latest.outcome == "succeeded"
	latest.result.status == "resolved"
}
