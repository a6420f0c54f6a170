"""What MCP messages say, with no transport."""
