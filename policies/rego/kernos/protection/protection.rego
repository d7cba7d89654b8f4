# METADATA
# title: The floor of protected files
# description: |
#   Matches places against the lists in `data.kernos.floor`. Paths and entries are spelt alike, with a slash on
#   each side of every name and two for the root, so that an entry matches where the path contains it.
package kernos.protection

# METADATA
# description: The place is known to be clear of the floor. With missing or malformed lists, none is.
clear(place) if {
	is_string(place.path)
	is_boolean(place.tree)
	entries := _barred(place.writes)
	not _touches(_folder(place.path), place.tree, entries)
	not _opens_an_entry(place, entries)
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
	_touches(_folder(place.path), place.tree, _spelt(data.kernos.floor.persistence))
} else := "a folder that protected names start in" if {
	_opens_an_entry(place, _barred(true))
} else := "a system path"

# METADATA
# description: How the names start that a by-name entry begins or ends with, for a walker to pick candidates by.
names contains name if {
	some entry in _barred(true)
	not startswith(entry, "//")
	parts := split(trim(trim_suffix(entry, "/./"), "/"), "/")
	some name in [parts[0], parts[count(parts) - 1]]
}

# METADATA
# description: The entries that match in any folder, to look for symlinks by. A whole name ends in a slash.
by_name contains trim_prefix(entry, "/") if {
	some entry in _barred(true)
	not startswith(entry, "//")
}

# METADATA
# description: |
#   Every name in any list. Entries match whole names or their starts, so below the top two levels, where `/proc/*`
#   stands, a file's name has no bearing on `clear` unless it starts with one of these.
telling contains name if {
	some entry in array.concat(_barred(true), _exceptions)
	some name in split(entry, "/")
	name != ""
}

_barred(false) := _credentials

_barred(true) := array.concat(_credentials, _unwritable)

# METADATA
# description: The lists as they are matched. The Wasm engine works this out once, and keeps it as `data.kernos.spelt`.
spelt := {"credentials": _credentials, "unwritable": _unwritable, "exceptions": _exceptions}

# regal ignore:unresolved-reference
_credentials := data.kernos.spelt.credentials if {
	true
} else := _spelt(data.kernos.floor.credentials)

# regal ignore:unresolved-reference
_unwritable := data.kernos.spelt.unwritable if {
	true
} else := _spelt(array.concat(data.kernos.floor.persistence, data.kernos.floor.system)) if {
	is_array(data.kernos.floor.persistence)
	is_array(data.kernos.floor.system)
}

# regal ignore:unresolved-reference
_exceptions := data.kernos.spelt.exceptions if {
	true
} else := _spelt(data.kernos.floor.exceptions)

# [".SSH", ".env.*", "/etc"] gives ["/.ssh/", "/.env.", "//etc/"]. Working on one text spares a loop.
_spelt(entries) := [] if {
	entries == []
} else := split(trim(text, "\n"), "\n") if {
	is_array(entries)
	lines := lower(concat("", ["\n/", concat("/\n/", entries), "/\n"]))
	text := replace(replace(replace(lines, "//\n", "/\n"), "*/\n", "\n"), "\n/~/", "\n/")
	not contains(replace(text, "\n//proc/*/", ""), "*")
}

_touches(folder, tree, entries) if {
	path := concat("", [folder, "./\n", strings.replace_n(_case_twins, folder), "./"])
	some entry in entries
	contains(path, entry)
	not _excepted(path, entry)
} else if {
	tree == true
	some entry in entries
	startswith(entry, folder)
}

# Whoever may write `.config` as a whole, or make a link of that name, decides what `.config/autostart` holds.
_opens_an_entry(place, entries) if {
	place.tree == true
	place.writes == true
	folder := strings.replace_n(_case_twins, _folder(place.path))
	some entry in entries
	not startswith(entry, "//")
	parts := split(trim_suffix(entry, "/"), "/")
	some position, _ in parts
	position > 1
	endswith(folder, concat("/", array.concat(array.slice(parts, 0, position), [""])))
}

# Letters that a file system which ignores case takes for ASCII ones, though `lower` does not.
_case_twins := {
	"ß": "ss", "ẞ": "ss", "ſ": "s", "\u212a": "k",
	"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "ﬅ": "st", "ﬆ": "st",
}

_excepted(path, entry) if {
	some exception in _exceptions
	contains(exception, entry)
	not contains(replace(path, exception, "/"), entry)
}

# "/Proc/12/environ" gives "//proc/*/environ/".
_folder(path) := concat("/", array.concat(["//proc/*"], array.slice(parts, 3, count(parts)))) if {
	startswith(lower(path), "/proc/")
	parts := split(concat("", [lower(trim_right(path, "/")), "/"]), "/")
	_is_process(parts[2])
} else := concat("", ["/", lower(trim_right(path, "/")), "/"])

_is_process(name) if name in {"self", "thread-self"}

_is_process(name) if {
	name != ""
	trim_left(name, "0123456789") == ""
}
