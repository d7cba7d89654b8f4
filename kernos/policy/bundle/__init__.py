"""Bundles: a policy as one versioned whole, and its signed, standard OPA form."""
