"""What Lameduck serves over HTTP."""
