package kernos.toolset_test

import data.kernos.toolset

test_a_pattern_names[[pattern, tool]] if {
	some [pattern, tool] in [
		["ledger.query", "ledger.query"], ["ledger.*", "ledger.query"], ["ledger.*", "ledger.*"],
		["ledger.*", "ledger.eu.*"], ["*", "ledger.query"], ["*", "ledger.*"],
	]
	toolset.covered(tool, ["other.tool", pattern])
}

test_a_pattern_does_not_name[[pattern, tool]] if {
	some [pattern, tool] in [
		["ledger.*", "ledgerx.query"], ["ledger.*", "ledger"], ["ledger*", "ledger.query"],
		["ledger.q*", "ledger.query"], ["ledger.query", "ledger.*"], ["ledger.*", "*"],
	]
	not toolset.covered(tool, [pattern])
}
