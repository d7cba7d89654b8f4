# METADATA
# title: Scope patterns
# description: |
#   The one definition of "covers", for matching and for narrowing. What is covered may itself be a pattern.
#   Whatever that pattern covers, the covering one does too.
package kernos.scope

# METADATA
# description: The pattern covers the scope. A `*` never splits a name in a path or host, and a host has all its paths.
covers(pattern, scope) if {
	_covers(pattern, scope)
} else if {
	startswith(scope, "http:path:")
	_covers(pattern, _host_of(scope))
}

_covers(pattern, scope) if {
	pattern == scope
} else if {
	startswith(pattern, "mail:address:*@")
	pattern == _domain_of(scope)
} else if {
	startswith(pattern, "http:host:*.")
	startswith(scope, "http:host:")
	_covers_subdomain(pattern, scope)
} else if {
	endswith(pattern, "*")
	startswith(_stem(scope), _stem(pattern))
	not _splits_address(pattern)

	# `*@corp*` covers no address, so it must not cover `*@corp.example`, which does.
	not startswith(trim_suffix(pattern, "*"), "mail:address:*")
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
} else := concat("", [trim_suffix(trim_suffix(scope, "*"), "/"), "/"]) if {
	startswith(scope, "http:path:")
	not scope in {"http:path:", "http:path:*"}
} else := trim_suffix(scope, "*")

_host_of(scope) := "http:host:*" if {
	scope == "http:path:*"
} else := concat("", ["http:host:", split(trim_prefix(_stem(scope), "http:path:"), "/")[0]])

# A template can put any text here, such as `eve@x.example, bob@corp.example`. Only one plain address has a domain.
_domain_of(scope) := concat("", ["mail:address:*@", parts[1]]) if {
	startswith(scope, "mail:address:")
	not endswith(scope, "*")
	parts := split(trim_prefix(scope, "mail:address:"), "@")
	count(parts) == 2
	trim_left(parts[0], "abcdefghijklmnopqrstuvwxyz0123456789._#$&'+/=^{}~-") == ""
	not substring(parts[0], 0, 1) in {"", "-", "/"}
}

# The colons inside an IPv6 literal are no separators.
_splits_address(pattern) if {
	startswith(pattern, "http:host:[")
	not contains(pattern, "]")
}
