"""The same workloads on each runner. Node bodies are trivial and async, so overhead is what shows.

Each module has some of these, which take a size and return an async function that runs once:
`chain` and `loop` count to n; `wide` and `map` give 0 to n - 1; `grow` appends n messages.
"""


def message(number: int) -> dict[str, object]:
    """About 200 bytes as JSON."""
    return {"number": number, "author": "assistant", "text": f"{number:05} " * 25}
