"""Rego: the facts it gets, the bundles it ships in and the engines that run it."""
