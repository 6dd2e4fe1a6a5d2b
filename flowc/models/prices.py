"""What a reply cost, by the list prices in `genai-prices`. It looks nothing up online."""

import asyncio
from contextlib import suppress


async def list_price(
    model: str, input_tokens: int, output_tokens: int, cached_tokens: int, url: str | None = None
) -> float:
    """In US dollars, or 0 for a model that is not listed. `url` says which provider serves it."""

    def look_up() -> float:
        from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached_tokens
        )
        with suppress(LookupError, ValueError):
            return float(calc_price(usage, model, provider_api_url=url).total_price)
        return 0.0

    return await asyncio.to_thread(look_up)  # the first import takes a while
