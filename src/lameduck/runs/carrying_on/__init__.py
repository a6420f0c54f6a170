"""How a step carries on by itself: it tries a passing fault again, or goes to a successor."""
