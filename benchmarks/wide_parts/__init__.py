"""The parts of the wide benchmark."""
