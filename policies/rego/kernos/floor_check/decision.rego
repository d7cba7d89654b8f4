# METADATA
# title: Which of these places does the floor protect?
# description: For a walker that must not expose what is protected inside a tree. The input is `now` and `places`.
package kernos.floor_check

import data.kernos.freshness
import data.kernos.protection

# METADATA
# description: Gives `protected`, the positions in `places`, and `names`, the starts of the names worth asking about.
# entrypoint: true
decision := freshness.answer(_outcome) if {
	freshness.current(input.now)
} else := freshness.answer(freshness.stale(input.now)) if {
	true
} else := freshness.undecided

_outcome := protection.unusable if {
	not protection.usable
} else := {
	"verdict": "allow",
	"reason": "within_remit",
	"detail": "the places were checked against the floor",
	"protected": [position | some position, place in input.places; not protection.clear(place)],
	"names": sort(protection.names),
	"by_name": sort(protection.by_name),
	"telling": sort(protection.telling),
} if {
	is_array(input.places)
}
