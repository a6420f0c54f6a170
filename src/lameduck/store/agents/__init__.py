"""What agents add to a run."""
