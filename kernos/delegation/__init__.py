"""A remit's life: issued, narrowed, charged, renewed and revoked."""
