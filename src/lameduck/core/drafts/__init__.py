"""Contracts and their drafts: the gate, the state table, shapes, windows and migrations."""
