package kernos.call

import data.kernos.scope

# METADATA
# title: The call touches a data class that the remit may not see
# description: A scope that overlaps a pattern in `data_classes` needs that class among the remit's `grants`.
# custom:
#   reason: grant_missing
#   verdict: deny
clear_of contains "grant_missing" if {
	every class, patterns in input.core.data_classes {
		_may_see(class, patterns)
	}
}

_may_see(class, patterns) if {
	class in input.remit.grants
} else if {
	scope.overlapping(patterns, input.scopes) == set()
}

detail_of["grant_missing"] := detail if {
	class := min({name | some name, patterns in input.core.data_classes; not _may_see(name, patterns)})
	touched := scope.overlapping(input.core.data_classes[class], input.scopes)
	detail := concat("", ["the remit lacks the grant ", class, ", needed for ", _listed(touched), _columns_of(class)])
}

# A call that could reach a column is given its table as a pattern, so this tells the agent what to leave out.
_columns_of(class) := concat("", ["; it covers ", _listed(columns)]) if {
	columns := {pattern | some pattern in input.core.data_classes[class]; startswith(pattern, "sql:column:")}
	columns != set()
} else := ""
