"""The same agent in each framework, on that framework's real client for OpenAI's API."""

import asyncio
import inspect
import os
import ssl

os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false")
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", PYDANTIC_AI_NO_BANNER="1")

import agents
import httpx2
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_openai import ChatOpenAI
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from lameduck.langchain import LameduckMiddleware
from lameduck.openai_agents import guarded
from lameduck.pydantic_ai import LameduckDurability

agents.set_tracing_disabled(True)
_PLAIN = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "trust_env": False}
"""Loading the system's certificates would take longer than a test."""


def client(url):
    http = httpx2.AsyncClient(**_PLAIN)
    return openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)


class Framework:
    """``variant`` picks the other way to do the same: another API, fallback or order."""

    def __init__(self, url, tools=(), *, models=("old",), variant=False, **options):
        self.url, self.variant = url, variant
        self.instructions = options.pop("instructions", "Be brief.")
        self.output = options.pop("output", None)
        self.agent = self.build(list(tools), [self.model(name) for name in models], **options)

    def run(self, prompt):
        return asyncio.run(self.ask(prompt))

    def streamed(self, prompt):
        async def gather():
            return [piece async for piece in self.stream(prompt) if piece]

        return asyncio.run(gather())


class PydanticAI(Framework):
    def model(self, name):
        return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client(self.url)))

    def build(self, tools, models, **options):
        model, capabilities = models[0], [LameduckDurability()]
        if models[1:] and self.variant:
            capabilities.append(ModelFallback(*models[1:]))
        elif models[1:]:
            model = FallbackModel(*models)
        options |= {"instructions": self.instructions, "output_type": self.output or str}
        return pydantic_ai.Agent(model, tools=tools, capabilities=capabilities, **options)

    async def ask(self, prompt):
        return (await self.agent.run(prompt)).output

    async def stream(self, prompt):
        async with self.agent.run_stream(prompt) as result:
            async for piece in result.stream_text(delta=True, debounce_by=None):
                yield piece


class LangChain(Framework):
    """Its variant is async, and has the fallback inside Lameduck's middleware."""

    def model(self, name):
        clients = {"http_client": httpx2.Client(**_PLAIN)}
        clients["http_async_client"] = httpx2.AsyncClient(**_PLAIN)
        return ChatOpenAI(model=name, base_url=self.url, api_key="none", max_retries=0, **clients)

    def build(self, tools, models, middleware=(), **options):
        self.is_async = self.variant or any(map(inspect.iscoroutinefunction, tools))
        own = [ModelFallbackMiddleware(*models[1:])] if models[1:] else []
        own.insert(0 if self.variant else len(own), LameduckMiddleware())
        options["response_format"] = self.output and ToolStrategy(self.output)
        options["system_prompt"] = self.instructions
        return create_agent(models[0], tools, middleware=[*middleware, *own], **options)

    def run(self, prompt):
        if self.is_async:
            return super().run(prompt)
        return self._result(self.agent.invoke({"messages": prompt}))

    async def ask(self, prompt):
        return self._result(await self.agent.ainvoke({"messages": prompt}))

    def _result(self, state):
        return state["structured_response"] if self.output else state["messages"][-1].text

    async def stream(self, prompt):
        async for message, _ in self.agent.astream({"messages": prompt}, stream_mode="messages"):
            yield "" if message.type == "tool" else message.text


class OpenAIAgents(Framework):
    def model(self, name):
        kind = agents.OpenAIChatCompletionsModel if self.variant else agents.OpenAIResponsesModel
        return kind(name, client(self.url))

    def build(self, tools, models, **options):
        tools = [
            t if isinstance(t, agents.FunctionTool) else agents.function_tool(t) for t in tools
        ]
        options |= {"instructions": self.instructions, "output_type": self.output}
        agent = agents.Agent("support", model=models[0], tools=tools, **options)
        return guarded(agent, fallbacks=models[1:])

    async def ask(self, prompt):
        return (await agents.Runner.run(self.agent, prompt)).final_output

    async def stream(self, prompt):
        async for event in agents.Runner.run_streamed(self.agent, prompt).stream_events():
            if getattr(getattr(event, "data", None), "type", None) == "response.output_text.delta":
                yield event.data.delta


ALL = {"pydantic_ai": PydanticAI, "langchain": LangChain, "openai_agents": OpenAIAgents}
