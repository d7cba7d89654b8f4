"""Builtins that Python works out for the module. Each gives the interpreter's result or raises `Fault`."""
