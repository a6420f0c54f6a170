"""How a step carries on by itself: it is replayed, is tried again, or goes to a successor."""
