"""Whoever has edited the store may have left anything in it."""

import msgspec

from kernos.errors import KernosError

DAMAGE = (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, KernosError)
