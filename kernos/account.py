"""The account that this process runs as. The environment is not asked, since anybody can set it."""

import os
import pwd
from contextlib import suppress


def user() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())


def os_user() -> str:
    """Direct access to the store is operator access, so this is recorded beside whoever the operator names."""
    return f"os:{user()}"
