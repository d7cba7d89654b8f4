"""The process that stands guard over one confined command.

Landlock lets the command run system programs and those in its folders, write nothing and connect nowhere. It knows
folders but not names, ports but not addresses, and leaves permissions, owners and times unguarded. So every system call
that opens or changes a file, or makes a connection, is stopped by seccomp and, if it is permitted, made here on the
command's behalf. A path or an address is read from the command's memory once, and the call is never handed back to it,
so there is nothing to swap after the check.

A warden is forked for every command, and forking costs by the page, so it imports only the standard library,
`files/way.py` and `files/git_history.py`.
"""
