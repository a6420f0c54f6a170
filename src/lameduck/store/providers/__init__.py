"""What a provider knows of the people who call it."""
