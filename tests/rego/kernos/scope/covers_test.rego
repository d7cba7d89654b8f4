package kernos.scope_test

import data.kernos.scope

test_a_pattern_covers[[pattern, wanted]] if {
	some [pattern, wanted] in [
		["sql:table:invoices", "sql:table:invoices"],
		["sql:table:invoice*", "sql:table:invoice_lines"],
		["sql:*", "sql:function:now"],
		["sql:*", "sql:table:*"],
		["*", "fs:path:/"],
		["fs:*", "fs:path:/a/*"],
		["fs:path:*", "fs:path:/a"],
		["fs:path:/*", "fs:path:/"],
		["fs:path:/*", "fs:path:/a/b"],
		["fs:path:/exports/*", "fs:path:/exports"],
		["fs:path:/exports/*", "fs:path:/exports/año/q1"],
		["fs:path:/exports/*", "fs:path:/exports*"],
		["fs:path:/exports*", "fs:path:/exports/*"],
		["fs:path:/exports*", "fs:path:/exports/q1"],
		["fs:path:/exports/", "fs:path:/exports"],
		["http:host:*", "http:host:[::1]:8080"],
		["http:host:*", "http:host:*.example.com*"],
		["http:host:api.example*", "http:host:api.example"],
		["http:host:api.example*", "http:host:api.example:8443"],
		["http:host:api.example:*", "http:host:api.example:8443"],
		["http:host:[::1]*", "http:host:[::1]:8080"],
		["http:host:*.example.com", "http:host:a.b.example.com"],
		["http:host:*.example.com", "http:host:*.eu.example.com"],
		["http:host:*.example.com:8443", "http:host:a.example.com:8443"],
		["http:host:*.example.com*", "http:host:a.example.com:8443"],
		["http:host:*.example.com*", "http:host:*.example.com"],
		["http:path:*", "http:path:api.example/a"],
		["http:path:api.example/*", "http:path:api.example/"],
		["http:path:api.example/a/*", "http:path:api.example/a"],
		["http:path:api.example/a/*", "http:path:api.example/a/b/*"],
		["http:host:api.example", "http:path:api.example/a/*"],
		["http:host:*.example.com*", "http:path:a.example.com:8443/a"],
		["http:host:*", "http:path:*"],
		["mail:address:*", "mail:address:*@corp.example"],
		["mail:address:*@corp.example", "mail:address:o'neil.b+news@corp.example"],
	]
	scope.covers(pattern, wanted)
}

test_a_pattern_does_not_cover[[pattern, wanted]] if {
	some [pattern, wanted] in [
		["sql:table:invoices", "sql:table:invoices*"],
		["sql:table:invoices", "sql:table:Invoices"],
		["sql:*:invoices", "sql:table:invoices"],
		["sql:table:a**", "sql:table:a*"],
		["fs:path:/", "fs:path:/a"],
		["fs:path:/*", "fs:path:*"],
		["fs:path:/exports", "fs:path:/exports/q1"],
		["fs:path:/exports", "fs:path:/exports/*"],
		["fs:path:/exports*", "fs:path:/exports-old"],
		["fs:path:/exports/*", "fs:path:/exports-old"],
		["fs:path:/exports/**", "fs:path:/exports/*"],
		["fs:path:/exports/*/", "fs:path:/exports/*"],
		["http:host:api.example", "http:host:api.example:8443"],
		["http:host:api.example*", "http:host:api.example.other.test"],
		["http:host:api.example*", "http:host:api.examples"],
		["http:host:api.*", "http:host:api.other.test"],
		["http:host:api.example:84*", "http:host:api.example:8443"],
		["http:host:[2001:db8:*", "http:host:[2001:db8::1]"],
		["http:host:*.example.com", "http:host:example.com"],
		["http:host:*.example.com", "http:host:badexample.com"],
		["http:host:*.example.com", "http:host:a.example.com:8443"],
		["http:host:*.example.com", "http:host:a.example.com*"],
		["http:host:*.example.com", "sql:table:a.example.com"],
		["http:host:*.example.com*", "http:host:a.example.com.other.test"],
		["http:path:api.example/a", "http:path:api.example/a/b"],
		["http:path:api.example/a*", "http:path:api.example/ab"],
		["http:path:api.example*", "http:path:api.example.other.test/"],
		["http:path:api.example/*", "http:host:api.example"],
		["http:host:api.example", "http:path:api.example:8443/"],
		["http:host:*.example.com", "http:path:other.test/a.example.com"],
		["mail:address:*@corp.example", "mail:address:x@corp.example.evil"],
		["mail:address:*@corp.example", "mail:address:x@eu.corp.example"],
		["mail:address:*@corp.example", `mail:address:"a@corp.example"@evil.example`],
		["mail:address:*@corp.example", "mail:address:eve@evil.example,bob@corp.example"],
		["mail:address:*@corp.example", "mail:address:root, bob@corp.example"],
		["mail:address:*@corp.example", "mail:address:eve%evil.example@corp.example"],
		["mail:address:*@corp.example", "mail:address:bob@corp.example*"],
		["mail:address:*@corp.example", "mail:to:bob@corp.example"],
		["mail:address:*@corp*", "mail:address:*@corp.example"],
	]
	not scope.covers(pattern, wanted)
}

_names := {
	"", "sql:", "sql:table:a", "sql:table:ab", "fs:", "fs:path:", "fs:path:/", "fs:path:/a", "fs:path:/a/b",
	"fs:path:/a-b", "http:host:", "http:host:e.c", "http:host:a.e.c", "http:host:a.e.c:8", "http:host:*.e.c",
	"http:host:*.e.c:8", "http:host:*.a.e.c", "http:host:[::1]", "http:host:[::1]:8", "http:host:[:",
	"http:path:", "http:path:e.c", "http:path:a.e.c/a", "mail:address:", "mail:address:a@e", "mail:address:*@e",
}

_spellings contains concat("", [name, ending]) if {
	some name in _names
	some ending in ["", "*", "**", "/", "/*", ":*"]
}

_reach[pattern] := {wanted | some wanted in _spellings; scope.covers(pattern, wanted)} if some pattern in _spellings

test_a_pattern_covers_all_that_a_pattern_under_it_covers if {
	every reach in _reach {
		every child in reach {
			_reach[child] - reach == set()
		}
	}
}

_filler := [concat("", ["other:thing:", format_int(number, 10)]) | some number in numbers.range(1, 20)]

test_covered_agrees_with_covers_among_few_patterns_and_among_many if {
	every pattern, reach in _reach {
		every wanted in reach {
			scope.covered(wanted, [pattern])
			scope.covered(wanted, array.concat(_filler, [pattern]))
		}
	}
}

test_covered_needs_a_pattern_that_covers if {
	near := ["fs:path:/exports*", "fs:path:/exports-old/q1", "http:host:*.example.com", "http:host:a.example*"]
	every wanted in ["fs:path:/exports-old", "http:host:a.example.com:1", "sql:table:a"] {
		not scope.covered(wanted, [])
		not scope.covered(wanted, near)
		not scope.covered(wanted, array.concat(_filler, near))
	}
}

test_what_covers_also_overlaps_in_both_directions if {
	every pattern, reach in _reach {
		every wanted in reach {
			scope.overlapping([pattern], [wanted]) == {wanted}
			scope.overlapping([wanted], [pattern]) == {pattern}
		}
	}
}

test_hosts_that_share_one_port_overlap if {
	scope.overlapping(["http:host:*.example.com"], ["http:host:eu.example.com*"]) != set()
	scope.overlapping(["http:host:eu.example.com*"], ["http:host:*.example.com:8443"]) != set()
}

test_neighbours_do_not_overlap if {
	scope.overlapping(["fs:path:/a/b/*"], ["fs:path:/a", "fs:path:/a/bc/*", "sql:table:a"]) == set()
	scope.overlapping(["http:host:*.example.com"], ["http:host:example.com*", "http:host:a.example.com:1"]) == set()
}
