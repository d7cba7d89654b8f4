"""Kernos: the permission layer between an AI agent and its tools."""
