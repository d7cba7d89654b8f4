# METADATA
# title: Scope patterns
# description: |
#   The one definition of "covers", for matching and for narrowing. What is covered may itself be a pattern.
#   Whatever that pattern covers, the covering one does too.
package kernos.scope

# METADATA
# description: The pattern covers the scope. A `*` never splits a name in a path or host.
covers(pattern, scope) if {
	pattern == scope
} else if {
	startswith(pattern, "http:host:*.")
	startswith(scope, "http:host:")
	_covers_subdomain(pattern, scope)
} else if {
	endswith(pattern, "*")
	startswith(_stem(scope), _stem(pattern))
	not _splits_address(pattern)
} else if {
	# A folder written with a closing slash is the same folder.
	startswith(pattern, "fs:path:/")
	not endswith(pattern, "*")
	not endswith(scope, "*")
	_stem(pattern) == _stem(scope)
}

_covers_subdomain(pattern, scope) if {
	endswith(pattern, "*")
	contains(_stem(scope), trim_prefix(_stem(pattern), "http:host:*"))
} else if {
	not endswith(pattern, "*")
	endswith(scope, trim_prefix(pattern, "http:host:*"))
}

# What precedes the `*`, with a path's or host's last name closed by its separator, so that
# a plain comparison of prefixes cannot mistake `/exports-old` for a part of `/exports`.
_stem(scope) := concat("", [trim_suffix(trim_suffix(scope, "*"), "/"), "/"]) if {
	startswith(scope, "fs:path:/")
} else := concat("", [trim_suffix(trim_suffix(scope, "*"), ":"), ":"]) if {
	startswith(scope, "http:host:")
} else := trim_suffix(scope, "*")

# The colons inside an IPv6 literal are no separators.
_splits_address(pattern) if {
	startswith(pattern, "http:host:[")
	not contains(pattern, "]")
}
