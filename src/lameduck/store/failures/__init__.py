"""The errors that a resumed run is given again."""
