data_classes:
  NAME_data: ["crm:customer:*"]
tools:
  crm.get:
    writes: false
    scopes: [{from: template, template: "crm:customer:{id}"}]
  mail.send:
    writes: true
    labels: [outbound]
    scopes: [{from: email, arg: to}]
    args: {type: object, required: [to], properties: {to: {type: string}}}
