# The core rules and the reference policies, and nothing else.
name: core
always: [supervised-writes]
