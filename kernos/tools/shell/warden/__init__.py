"""The process that stands guard over one confined command.

Landlock lets the command run system programs and those in its folders, and write nothing. It knows folders but not
names, and leaves permissions, owners and times unguarded. So every system call that opens or changes a file is stopped
by seccomp and, if it is permitted, made here on the command's behalf. A path is read from the command's memory once,
and the call is never handed back to it, so there is nothing to swap after the check.

The warden starts for every command, so it imports only the standard library, sandlock and `files/way.py`.
"""
