"""The tool registry, and the derivers that read scopes from arguments."""
