# METADATA
# title: "NAME"
# description: No statement changes a whole table at once. The SQL is parsed, so comments and case hide nothing.
package kernos.policies.NAME

deny contains {"reason": "where_missing", "detail": "a DELETE or UPDATE needs a WHERE clause"} if {
	some statement in input.call.sql
	statement.type in {"delete", "update"}
	not statement.has_where
}

deny contains {"reason": "table_emptied", "detail": "use DELETE with a WHERE clause"} if {
	some statement in input.call.sql
	statement.type == "truncate"
}
