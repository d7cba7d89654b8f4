# What a coding agent may do in one repository. A change counts from its next call; under `remits`, from its next session.
keys: [issuer.pub]
signing_key: issuer.key
policies: [policies]
always: [coding-agent, no-exfiltration]
approvals: {max_pending: 200}   # a question that you answer with no stays open until it expires

data:
  workspace:
    repository: &repository <REPOSITORY>
    # The agent may change and delete anything below these.
    writable: <WRITABLE>
    # Below these it may write, and remove files, but no tree that mktemp did not name.
    temporary: <TEMPORARY>
    not_temporary: <NOT_TEMPORARY>

remits:
  coding-agent:   # each session gets one
    tools: ["shell.*", "files.*", "web.*", "mcp.*", "agent.*"]
    scopes: ["shell:*", "fs:*", "http:*", "web:*", "mcp:*", "agent:*"]
    autonomy: autonomous
    roles: [developer]
    ttl: 1h

tools:
  shell.run:
    writes: true
    scopes: [{from: workspace, arg: command, root: *repository}]
  shell.online:   # a text that runs curl, gh, ssh or the like
    writes: true
    scopes: [{from: workspace, arg: command, root: *repository}]
    labels: [untrusted, outbound]
  files.read:
    writes: false
    scopes: [{from: path, arg: path, root: *repository}]
  files.list:
    writes: false
    scopes: [{from: path, arg: path, root: *repository, as: directory}]
  files.search:
    writes: false
    scopes: [{from: workspace, arg: path, root: *repository, as: search}]
  files.edit:
    writes: true
    scopes: [{from: path, arg: path, root: *repository}]
  web.fetch:
    writes: false
    scopes: [{from: url, arg: url}]
    labels: [untrusted, outbound]
  web.search:
    writes: false
    scopes: none
    labels: [untrusted, outbound]
  mcp.call:   # any MCP tool that is not described here; its arguments are `name` and `input`
    writes: true
    scopes: &guessed   # and the files that those seem to name
      - {from: template, template: "agent:tool:other"}
      - {from: workspace, arg: reads, root: *repository, as: read, optional: true}
      - {from: workspace, arg: changes, root: *repository, as: write, optional: true}
    labels: [untrusted, outbound]
  agent.other:   # the host's other tools, such as plans and sub-agents, with the same arguments
    writes: false
    scopes: *guessed
