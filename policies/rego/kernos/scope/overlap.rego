package kernos.scope

# METADATA
# description: Some scope lies within both. Either may be a pattern.
overlap(left, right) if {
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
