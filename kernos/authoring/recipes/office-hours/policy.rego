# METADATA
# title: "NAME"
# description: Outside office hours nobody is watching, so a write waits for a person.
package kernos.policies.NAME

import data.kernos.supervision

zone := "Europe/London"

days := {"Monday", "Tuesday", "Wednesday", "Thursday", "Friday"}

opens := 9

closes := 17

require_approval contains {"reason": "outside_office_hours", "approver": supervision.manager} if {
	input.call.writes
	not office_is_open
}

office_is_open if {
	now := [input.now * 1000000000, zone]
	time.weekday(now) in days
	[hour, _, _] := time.clock(now)
	hour >= opens
	hour < closes
}
