remit:
  tools: [mail.send]
  scopes: ["mail:address:*"]
  autonomy: autonomous
  policy_set: ["NAME"]
  ttl: 2h

scenarios:
  - name: the fourth mail has to wait for the hour to pass
    remit: {requested_by: {id: u-ann}}
    calls:
      - {tool: mail.send, args: {to: a@example.com}, expect: within_remit}
      - {tool: mail.send, args: {to: b@example.com}, expect: within_remit}
      - {tool: mail.send, args: {to: c@example.com}, expect: within_remit}
      - {tool: mail.send, args: {to: d@example.com}, after: 59m, expect: rate_exceeded}
      - {tool: mail.send, args: {to: d@example.com}, after: 2m, expect: within_remit}

  - name: a remit with no requester cannot avoid the rate
    tool: mail.send
    args: {to: a@example.com}
    expect: fact_unavailable
