"""What a write step does that no guarded client sees.

A refused request shows that its step did nothing only if the step did nothing else.
"""
