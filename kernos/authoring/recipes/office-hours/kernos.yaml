tools:
  mail.send:
    writes: true
    labels: [outbound]
    scopes: [{from: email, arg: to}]
    args: {type: object, required: [to], properties: {to: {type: string}}}
