"""Makes a replay's ranks meet where the command says.

The job's own choice may be a machine that takes no part, or a file that the recording left full of stale
addresses and whose changes other machines cannot see.
"""

import os
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlparse

Handler = Callable[..., Any]


def _redirected(original: Handler, tcp: Handler, place: str, ranks: str) -> Handler:
    def meet(url: str, **options: Any) -> Any:
        query = {"rank": os.environ.get("RANK"), "world_size": os.environ.get("WORLD_SIZE")}
        query.update(parse_qsl(urlparse(url).query))
        if query["world_size"] != ranks or query["rank"] is None:
            return original(url, **options)
        return tcp(f"{place}?{urlencode(query)}", **options)

    return meet


def handlers() -> dict[str, Handler]:
    """By the scheme of the URL."""
    return getattr(sys.modules.get("torch.distributed.rendezvous"), "_rendezvous_handlers", {})


def redirect() -> None:
    place, _, ranks = os.environ.get("STEPTRACE_RENDEZVOUS", "").partition(" ")
    known = handlers()
    tcp = known.get("tcp")
    for scheme in ("env", "file", "tcp"):
        if place and tcp and scheme in known:
            known[scheme] = _redirected(known[scheme], tcp, place, ranks)
