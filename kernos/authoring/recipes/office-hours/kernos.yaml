tools:
  mail.send:
    writes: true
    labels: [outbound]
    scopes: [{from: template, template: "mail:address:{to}"}]
    args: {type: object, required: [to], properties: {to: {type: string}}}
