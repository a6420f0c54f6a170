"""`lameduck demo`: a bank, an agent that pays bills through it, and the story of what they do."""
