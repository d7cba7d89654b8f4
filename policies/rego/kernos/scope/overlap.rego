package kernos.scope

# METADATA
# description: Those of the scopes that have something in common with the pattern. Each may be a pattern too.
overlapping(pattern, scopes) := found if {
	head := split(pattern, "*")[0]
	found := [scope |
		some scope in scopes

		# Two that overlap agree up to the first `*`, which rules most pairs out cheaply.
		other := split(scope, "*")[0]
		true in [startswith(head, other), startswith(other, head)]
		_overlap(pattern, scope)
	]
}

_overlap(left, right) if {
	covers(left, right)
} else if {
	covers(right, left)
} else if {
	_shares_port(left, right)
} else if {
	_shares_port(right, left)
}

# `eu.example.com*` and `*.example.com` meet on one port, though neither covers the other.
_shares_port(any_port, subdomains) if {
	startswith(subdomains, "http:host:*.")
	startswith(any_port, "http:host:")
	endswith(any_port, "*")
	covers(_without_port(subdomains), _without_port(any_port))
}

_without_port(scope) := concat(":", array.slice(split(trim_suffix(scope, "*"), ":"), 0, 3))
