"""Probes on a store, out of core. docs/method.md states what is computed."""
