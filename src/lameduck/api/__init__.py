"""The thin surface over the flows, in sync and async form."""
