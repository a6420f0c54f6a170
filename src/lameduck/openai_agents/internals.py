"""What `guarded` needs of the SDK beyond its public names. It is checked on import."""

from operator import attrgetter

import agents

_NEEDED = (
    "Agent._uses_implicit_model_settings",  # to keep the default settings of a model's name
    "FunctionTool._agent_instance",  # to find the agent behind an as_tool
    "Handoff._agent_ref",  # and behind a handoff, before a saved state names it
    "tool._FailureHandlingFunctionToolInvoker.prepare_arguments",  # to check approvals
    "tool._FailureHandlingFunctionToolInvoker._get_wrapped_callable",
    "tool._FailureHandlingFunctionToolInvoker.__agents_bind_function_tool__",
    "tool.get_function_tool_origin",
    "tool.maybe_invoke_function_tool_failure_error_function",  # to see a tool's own error
    "tool.set_function_tool_failure_error_function",
    "agent_tool_state.drop_agent_tool_run_result",  # to see that a sub-agent has paused
    "agent_tool_state.get_agent_tool_state_scope",
    "agent_tool_state.peek_agent_tool_run_result",
)


def mismatch(what: str) -> str:
    return (
        f"Lameduck cannot guard agents of openai-agents {agents.__version__}, which {what}. "
        "Upgrade Lameduck, or install openai-agents 0.30."
    )


def check() -> None:
    for path in _NEEDED:
        try:
            attrgetter(path)(agents)
        except AttributeError:
            raise ImportError(mismatch(f"has no agents.{path}")) from None


check()
