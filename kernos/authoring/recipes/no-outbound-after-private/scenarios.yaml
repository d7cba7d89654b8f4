remit:
  tools: [crm.get, mail.send]
  scopes: ["crm:customer:*", "mail:address:*"]
  grants: [NAME_data]
  autonomy: autonomous
  policy_set: ["NAME"]
  requested_by: {id: u-ann}

scenarios:
  - name: mail goes out until a customer's record is read
    calls:
      - {tool: mail.send, args: {to: a@example.com}, expect: within_remit}
      - {tool: crm.get, args: {id: c-1}, expect: within_remit}
      - {tool: mail.send, args: {to: a@example.com}, expect: outbound_after_private_data}
      - {tool: crm.get, args: {id: c-2}, expect: within_remit}

  - name: a read that was refused holds nothing back
    remit: {grants: []}
    calls:
      - {tool: crm.get, args: {id: c-1}, expect: grant_missing}
      - {tool: mail.send, args: {to: a@example.com}, expect: within_remit}
