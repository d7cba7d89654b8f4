remit:
  tools: [mail.send]
  scopes: ["mail:address:*"]
  autonomy: autonomous
  policy_set: ["NAME"]
  requested_by: {id: u-ann, manager: u-tom}

scenarios:
  - name: the office opens at nine
    at: 2027-01-04T08:59:00Z
    calls:
      - {tool: mail.send, args: {to: a@example.com}, expect: outside_office_hours, approvers: [{user: u-tom}]}
      - {tool: mail.send, args: {to: b@example.com}, after: 1m, expect: within_remit}

  - name: it closes at five, by summer time too
    at: 2027-07-05T16:59:00+01:00
    calls:
      - {tool: mail.send, args: {to: a@example.com}, expect: within_remit}
      - {tool: mail.send, args: {to: b@example.com}, after: 1m, expect: outside_office_hours}

  - name: on a Saturday the manager can let a write through
    at: 2027-01-09T12:00:00Z
    tool: mail.send
    args: {to: a@example.com}
    approved_by: [{id: u-tom}]
    expect: approved
