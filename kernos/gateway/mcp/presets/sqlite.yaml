# mcp-server-sqlite. `takes` lists the arguments that an entry was written for.
server: sqlite
connector: sqlite
notes:
  - "Not enforced: the tables that a view or a trigger reaches. Granting a view grants what it shows."
serves: [resources, prompts]
tools:
  read_query: {takes: [query], writes: false, scopes: &query [{from: sql, arg: query, dialect: sqlite}]}
  write_query: {takes: [query], writes: true, scopes: *query}
  create_table: {takes: [query], writes: true, scopes: *query}
  list_tables: {takes: [], writes: false, scopes: [{from: template, template: "sql:table:sqlite_master"}]}
  describe_table:
    takes: [table_name]
    writes: false
    scopes: [{from: template, template: "sql:table:{table_name}"}]
    # The server pastes the name into a statement. SQLite ignores its case, and scopes are in lower case.
    args: {properties: {table_name: {type: string, pattern: "^[a-z_][a-z0-9_]*$"}}}
  append_insight: {takes: [insight], writes: true, system_of_record: false, scopes: none}
