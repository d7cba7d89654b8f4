tools:
  mail.send:
    writes: true
    labels: [outbound]
    scopes: [{from: email, arg: to}]
    args: {type: object, required: [to], properties: {to: {type: string}}}
facts:
  NAME_recent:
    before: [mail.send]
    history: {tools: [mail.send], per: requester, within: 1h}
