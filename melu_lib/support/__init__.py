"""Plumbing that knows nothing of activations: files, tables, memory and messages."""
