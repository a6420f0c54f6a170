"""The contenders of the agents benchmark."""
