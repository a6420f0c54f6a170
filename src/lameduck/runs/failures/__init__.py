"""Steps that do not simply return: their errors, late starts and late answers."""
