"""Tools that send mail."""
