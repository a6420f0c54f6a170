"""Finding secrets: by their names, in text, and in whole values. Start at `values.hide`."""
