package kernos.call

# The first few of a set, so that a detail stays a sentence however large the call.
_listed(names) := concat(", ", sort(names)) if {
	count(names) <= 5
} else := concat("", [concat(", ", array.slice(sort(names), 0, 5)), " and ", format_int(count(names) - 5, 10), " more"])
