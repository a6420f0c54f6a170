"""An agent in a run, whatever its framework: each model turn and each tool call is a step.

Start at `conversations`, then read `turns` and `tool_calls`.
"""
