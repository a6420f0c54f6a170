"""The commands for the servers that editors list."""
