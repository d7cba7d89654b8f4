"""What a policy can know beyond the call itself: earlier calls, look-ups and functions."""
