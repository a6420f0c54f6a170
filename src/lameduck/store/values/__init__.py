"""Arguments, results and saved state, as they are stored."""
