package kernos.call

import data.kernos.protection

# METADATA
# title: The call touches a protected file
# description: |
#   No remit and no approval reaches Kernos's own files or credentials, or writes to start-up files, hooks or
#   system paths. Operators change the lists in the bundle's `data.kernos.floor`.
# custom:
#   reason: protected_target
#   verdict: deny
clear_of contains "protected_target" if {
	input.core.own_files == []
	every place in input.core.places {
		protection.clear(place)
	}
}

detail_of["protected_target"] := concat("", ["these files are Kernos's alone: ", _listed(input.core.own_files)]) if {
	is_array(input.core.own_files)
	input.core.own_files != []
}

detail_of["protected_target"] := concat("", [place.path, _relation[place.tree], protection.cause(place)]) if {
	input.core.own_files == []
	place := [place | some place in input.core.places; not protection.clear(place)][0]
}

_relation := {false: " is protected, as ", true: " is or holds what is protected, as "}
