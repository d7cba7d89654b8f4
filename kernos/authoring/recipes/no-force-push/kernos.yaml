tools:
  bash.run:
    writes: true
    system_of_record: false
    scopes: [{from: shell, arg: command}]
