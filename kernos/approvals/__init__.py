"""Requests for approval, and what people answer."""
