"""What an operator reads and does. The command line and the console are built on it."""
