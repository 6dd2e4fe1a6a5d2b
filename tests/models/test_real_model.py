"""The adapter against a real small model under llama-server. small_model.py makes its file."""

import os
import socket
import subprocess
import time
from contextlib import suppress
from typing import Literal

import httpx2
import pytest
from pydantic import BaseModel
from support import missing, program
from support.chat import events_of, runner_of, tokens

from flowc import LLM, FlowError, OpenAIModel, generate


@pytest.fixture(scope="module")
def model():
    file = os.environ.get("FLOWC_TEST_GGUF") or missing("FLOWC_TEST_GGUF names no model file")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 1024 --threads 1 --parallel 1 --offline"
    process = subprocess.Popen([program("llama-server"), "--model", file, *options.split()])
    try:
        while not is_ready(port):
            assert process.poll() is None, "llama-server ended"
            time.sleep(0.1)
        url, settings = (
            f"http://127.0.0.1:{port}/v1",
            {"temperature": 0, "max_tokens": 60, "stop": ["."]},
        )
        yield OpenAIModel("smollm2", base_url=url, settings=settings)
    finally:
        process.kill()
        process.wait()


def is_ready(port):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"http://127.0.0.1:{port}/health").is_success


async def test_a_streamed_answer(model):
    runner = runner_of(LLM(model, "What is the capital of France?", into="answer"))
    events = await events_of(runner)
    result, pieces = events[-1].result, tokens(events)
    assert "Paris" in result.state.answer
    assert len(pieces) > 1 and "".join(pieces) == result.state.answer
    assert result.ledger[0].input_tokens > 0 and result.ledger[0].output_tokens >= len(pieces)


async def test_a_thread_remembers(model):
    runner = runner_of(LLM(model, "{question}", history="messages", into="answer"))
    await runner.run({"question": "My dog is called Biscuit. Say OK."}, thread="t")
    result = await runner.run({"question": "What is my dog called?"}, thread="t")
    assert "Biscuit" in result.state.answer


async def test_structured_output(model):
    class Capital(BaseModel):
        city: Literal["Berlin", "Paris", "Rome"]

    async def node(state, ctx):
        capital = await generate(ctx, model, "What is the capital of France?", Capital)
        return {"answer": capital.city}

    assert (await runner_of(node).run()).state.answer == "Paris"


async def test_a_reply_that_is_cut_off(model):
    node = LLM(model, "Tell a long story.", into="answer", settings={"max_tokens": 2})
    with pytest.raises(FlowError, match="cut off"):
        await runner_of(node).run()
