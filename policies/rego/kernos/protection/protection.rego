# METADATA
# title: The floor of protected files
# description: |
#   Matches places against the lists in `data.kernos.floor`. A list is turned into prefixes, and a path into
#   its tails, by a few operations on whole strings, so that no rule loops over the entries.
package kernos.protection

# METADATA
# description: The place is known to be clear of the floor. With missing or malformed lists, none is.
clear(place) if {
	is_string(place.path)
	is_boolean(place.tree)
	prefixes := _barred(place.writes)
	not _touches(_folder(place.path), place.tree, prefixes)
}

# METADATA
# description: Every list is there, and in a form that is understood.
usable if {
	_barred(true)
	_exceptions
}

unusable := {
	"reason": "policy_error",
	"detail": concat(" ", [
		"data.kernos.floor needs credentials, persistence, system and exceptions as lists of paths or names,",
		"with a * only at the end of an entry or as /proc/*/",
	]),
}

# METADATA
# description: Why a place that is not clear is protected.
cause(place) := "credentials" if {
	_touches(_folder(place.path), place.tree, _credentials)
} else := "a file that is run later" if {
	_touches(_folder(place.path), place.tree, _prefixes(data.kernos.floor.persistence))
} else := "a system path"

# METADATA
# description: How the names start that a by-name entry begins or ends with, for a walker to pick candidates by.
names contains name if {
	some prefix in _barred(true)
	not startswith(prefix, "/")
	parts := split(trim_suffix(trim_suffix(prefix, "/./"), "/"), "/")
	some name in [parts[0], parts[count(parts) - 1]]
}

_barred(false) := _credentials

_barred(true) := array.concat(_credentials, _unwritable)

_credentials := _prefixes(data.kernos.floor.credentials)

_unwritable := _prefixes(array.concat(data.kernos.floor.persistence, data.kernos.floor.system)) if {
	is_array(data.kernos.floor.persistence)
	is_array(data.kernos.floor.system)
}

_exceptions := _prefixes(data.kernos.floor.exceptions)

# [".SSH", ".env.*"] gives [".ssh/", ".env."].
_prefixes(entries) := [] if {
	entries == []
} else := split(trim(text, "\n"), "\n") if {
	is_array(entries)
	lines := lower(concat("", ["\n", concat("/\n", entries), "/\n"]))
	text := replace(replace(replace(lines, "//", "/"), "*/\n", "\n"), "\n~/", "\n")
	not contains(replace(text, "\n/proc/*/", ""), "*")
}

_touches(folder, tree, prefixes) if {
	tails := _tails(folder)
	strings.any_prefix_match(tails, prefixes)
	some tail in tails
	strings.any_prefix_match(tail, prefixes)
	not _excepted(tail)
} else if {
	tree == true
	strings.any_prefix_match(prefixes, folder)
}

_excepted(tail) if strings.any_prefix_match(tail, _exceptions)

# The path in lower case with a closing slash, and `*` for a process.
_folder(path) := concat("/", array.concat(["/proc/*"], array.slice(parts, 3, count(parts)))) if {
	startswith(lower(path), "/proc/")
	parts := split(concat("", [lower(trim_right(path, "/")), "/"]), "/")
	_is_process(parts[2])
} else := concat("", [lower(trim_right(path, "/")), "/"])

_is_process(name) if name in {"self", "thread-self"}

_is_process(name) if {
	name != ""
	trim_left(name, "0123456789") == ""
}

# "/a/b/" gives ["/a/b/./", "a/b/./", "b/./", "./", ""].
_tails(folder) := [concat("/", array.slice(parts, start, size)) | some start, _ in parts] if {
	parts := split(concat("", [folder, "./"]), "/")
	size := count(parts)
}
