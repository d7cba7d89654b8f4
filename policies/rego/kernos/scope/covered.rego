package kernos.scope

# METADATA
# description: One of the patterns covers the scope. `covers` has the last word; the rest only finds whom to ask.
covered(scope, patterns) if {
	scope in patterns
} else if {
	count(patterns) <= 16
	stem := _stem(scope)
	some pattern in patterns
	startswith(stem, split(pattern, "*")[0])
	_covers(pattern, scope)
} else if {
	count(patterns) > 16
	_covered_by_lookup(scope, _stem(scope), patterns)
} else if {
	startswith(scope, "http:path:")
	_covered_host(_host_of(scope), patterns)
}

_covered_host(host, patterns) if {
	host in patterns
} else if {
	_covered_by_lookup(host, _stem(host), patterns)
}

# Among many patterns it is cheaper to spell out those that could cover the scope, and look each one up.
_covered_by_lookup(scope, stem, patterns) if {
	some size in numbers.range(count(stem), 0)
	pattern := concat("", [substring(stem, 0, size), "*"])
	pattern in patterns
	_covers(pattern, scope)
} else if {
	some pattern in _other_spellings(stem)
	pattern in patterns
	_covers(pattern, scope)
}

_other_spellings(stem) := {stem, trim_suffix(stem, "/")} if startswith(stem, "fs:path:/")

_other_spellings(stem) := {_domain_of(stem)} if startswith(stem, "mail:address:")

_other_spellings(stem) := {concat("", ["http:host:*.", domain, ending]) |
	some host in {trim_suffix(stem, ":"), _without_port(stem)}
	labels := split(host, ".")
	some position, _ in labels
	domain := concat(".", array.slice(labels, position + 1, count(labels)))
	some ending in ["", "*", ":*"]
} if {
	startswith(stem, "http:host:")
}
