tools:
  tickets.get:
    writes: false
    scopes: [{from: template, template: "tickets:ticket:{id}"}]
  tickets.close:
    writes: true
    scopes: [{from: template, template: "tickets:ticket:{id}"}]
facts:
  NAME_reads:
    before: [tickets.close]
    history: {tools: [tickets.get], same: [id], keep: [result.status]}
