"""What only a proxy stores."""
