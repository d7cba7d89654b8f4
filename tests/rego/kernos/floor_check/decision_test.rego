package kernos.floor_check_test

import data.kernos.floor_check
import data.kernos.testing

_check(paths) := decision if {
	facts := {"now": 1, "places": [{"path": path, "tree": false, "writes": true} | some path in paths]}
	decision := floor_check.decision with input as facts with data.kernos.bundle as testing.bundle([])
}

test_the_protected_places_are_given_by_position if {
	_check(["/a/.env", "/a/.env.example", "/a/.git/hooks", "/a/hooks"]).protected == [0, 2]
}

test_names_are_the_ends_of_the_by_name_entries if {
	lists := {
		"credentials": [".SSH", ".env.*", "/etc/shadow"], "persistence": [".git/.", "a/b/c"],
		"system": ["/usr"], "exceptions": [],
	}
	_check([]).names == [".env.", ".git", ".ssh", "a", "c"] with data.kernos.floor as lists
	_check([]).by_name == [".env.", ".git/./", ".ssh/", "a/b/c/"] with data.kernos.floor as lists
}

test_a_missing_floor_is_an_error if _check([]).reason == "policy_error" with data.kernos.floor as {}

test_every_name_in_any_list_is_telling if {
	lists := {"credentials": [".ENV.*"], "persistence": ["a/b/c"], "system": ["/usr/*"], "exceptions": ["/usr/src"]}
	_check([]).telling == [".env.", "a", "b", "c", "src", "usr"] with data.kernos.floor as lists
}
