remit:
  tools: ["tickets.*"]
  scopes: ["tickets:ticket:*"]
  autonomy: autonomous
  policy_set: ["NAME"]

scenarios:
  - name: only the ticket that was read can be closed
    calls:
      - {tool: tickets.close, args: {id: T-1}, expect: not_seen_resolved}
      - {tool: tickets.get, args: {id: T-1}, result: {status: resolved}, expect: within_remit}
      - {tool: tickets.close, args: {id: T-2}, expect: not_seen_resolved}
      - {tool: tickets.close, args: {id: T-1}, expect: within_remit}

  - name: a ticket that was reopened stays open
    calls:
      - {tool: tickets.get, args: {id: T-1}, result: {status: resolved}, expect: within_remit}
      - {tool: tickets.get, args: {id: T-1}, result: {status: open}, expect: within_remit}
      - {tool: tickets.close, args: {id: T-1}, expect: not_seen_resolved}

  - name: a read with no result yet does not count
    calls:
      - {tool: tickets.get, args: {id: T-1}, expect: within_remit}
      - {tool: tickets.close, args: {id: T-1}, expect: not_seen_resolved}

  - name: a read that failed does not count, whatever its result
    calls:
      - {tool: tickets.get, args: {id: T-1}, result: {status: resolved}, outcome: failed, expect: within_remit}
      - {tool: tickets.close, args: {id: T-1}, expect: not_seen_resolved}
