# METADATA
# title: "NAME"
# description: A rate for each requester, which a new run or a new remit does not reset.
package kernos.policies.NAME

limit := 3

deny contains {"reason": "rate_exceeded", "detail": "the requester has sent too many mails; try again later"} if {
	input.call.tool == "mail.send"
	input.facts.NAME_recent.count >= limit
}
