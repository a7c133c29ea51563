"""Pages that continue from a key, so that changes between pages neither repeat nor hide items."""

import base64
from collections.abc import Callable, Iterable
from typing import TypeVar

from gangyard.errors import InvalidInputError

Item = TypeVar("Item")

DEFAULT_PAGE_SIZE = 500
MAX_PAGE_SIZE = 1000
# Half of what a gRPC client accepts by default.
MAX_PAGE_BYTES = 2 * 2**20


def key_before(page_token: str) -> str:
    """The key of the last item already sent; empty for the first page."""
    try:
        return base64.b64decode(page_token, validate=True).decode()
    except ValueError:
        raise InvalidInputError("page_token: not a token that this server gave out") from None


def take_page(
    items: Iterable[tuple[str, Item]],
    page_size: int,
    page_token: str,
    size_of: Callable[[Item], int],
) -> tuple[list[Item], str]:
    """One page of keyed items, which come sorted by key, and the token for the next."""
    if page_size < 0:
        raise InvalidInputError(f"page_size: {page_size} is negative")
    limit = min(page_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
    last_key, page_bytes = key_before(page_token), 0
    page: list[Item] = []
    for key, item in items:
        if key <= last_key:
            continue
        page_bytes += size_of(item)
        if len(page) == limit or (page and page_bytes > MAX_PAGE_BYTES):
            return page, base64.b64encode(last_key.encode()).decode()
        page.append(item)
        last_key = key
    return page, ""
