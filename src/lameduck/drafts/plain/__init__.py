"""Ordinary routes and tools, which hand out no drafts."""
