"""The steps that the Kernel strings together."""
