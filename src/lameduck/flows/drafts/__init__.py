"""The provider's side: what owners do with drafts, and what operators do to contracts."""
