"""What follows an allow: its capability is consumed, the effect happens, and a receipt is written."""
