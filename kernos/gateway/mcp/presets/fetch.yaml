# mcp-server-fetch. `takes` lists the arguments that an entry was written for.
server: mcp-fetch
connector: web
notes:
  - >-
    Not enforced: the server follows redirects to any host, and resolves names itself. Grant only hosts that do not
    redirect on request, or use a tool with `run: http.get`, which decides each hop.
tools:
  fetch: {takes: [url, max_length, start_index, raw], writes: false, labels: [untrusted, outbound], scopes: [{from: url, arg: url}]}
