"""Asks a child's HTTP endpoint whether it is ready."""

from contextlib import suppress

import httpx


async def answers(url: str) -> bool:
    # Plain HTTP on loopback, so there is no call for loading the CA bundle on every try.
    async with httpx.AsyncClient(trust_env=False, verify=False) as http:
        with suppress(httpx.TransportError):
            return (await http.get(url)).is_success
    return False
