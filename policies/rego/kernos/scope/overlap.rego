package kernos.scope

# METADATA
# description: Those of the scopes that have something in common with a pattern. A scope may be a pattern too.
overlapping(patterns, scopes) := found if {
	# Only strings can be joined. A pattern of another type would be skipped below, as if nothing touched it.
	is_string(concat("", patterns))
	found := {scope |
		some scope in scopes

		# A host and a path that overlap differ in their kind already.
		head := split(replace(scope, "http:", "http:*"), "*")[0]
		some pattern in patterns

		# Two that overlap agree up to the first `*`, which rules most pairs out cheaply.
		true in [startswith(pattern, head), startswith(head, split(pattern, "*")[0])]
		_overlap(pattern, scope)
	}
}

_overlap(left, right) if {
	covers(left, right)
} else if {
	covers(right, left)
} else if {
	_shares_port(left, right)
} else if {
	_shares_port(right, left)
} else if {
	# Every host has paths.
	"http:path:*" in {left, right}
	some other in [left, right]
	startswith(other, "http:host:")
}

# `eu.example.com*` and `*.example.com` meet on one port, though neither covers the other.
_shares_port(any_port, subdomains) if {
	startswith(subdomains, "http:host:*.")
	startswith(any_port, "http:host:")
	endswith(any_port, "*")
	covers(_without_port(subdomains), _without_port(any_port))
}

_without_port(scope) := concat(":", array.slice(split(trim_suffix(scope, "*"), ":"), 0, 3))
