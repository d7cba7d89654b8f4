# METADATA
# title: "NAME"
# description: PostgreSQL filters the rows by tenant. This keeps calls to the tool and the tables where it does.
package kernos.policies.NAME

# The tables that have row-level security.
filtered := {"sql:table:accounts"}

deny contains {"reason": "table_not_filtered", "detail": "only tables that are filtered by tenant can be reached"} if {
	input.call.tool == "tenant.query"
	some scope in input.scopes
	not scope in filtered
}

deny contains {"reason": "tenant_not_set", "detail": "use tenant.query for this table"} if {
	input.call.tool != "tenant.query"
	some scope in input.scopes
	startswith(scope, "sql:table:")
	some table in filtered
	may_be_same(dotted(scope), dotted(table))
}

# Another tool may spell the table with or without its schema, and MySQL may ignore its letter case.
may_be_same(one, other) if endswith(one, other)

may_be_same(one, other) if endswith(other, one)

dotted(scope) := replace(lower(scope), "sql:table:", ".")
