import pytest

from gangyard.errors import InvalidInputError
from gangyard.runtime.paging import MAX_PAGE_BYTES, take_page


def page(keys, size, token="", size_of=len):
    return take_page(((key, key) for key in keys), size, token, size_of)


def test_a_full_last_page_has_no_token():
    first, token = page("abéü", 2)
    assert (first, page("abéü", 2, token)) == (["a", "b"], (["é", "ü"], ""))


def test_changes_between_pages_neither_repeat_nor_hide_items():
    _, token = page("bdfh", 2)
    assert page("abefh", 10, token) == (["e", "f", "h"], "")


@pytest.mark.parametrize(("asked", "given"), [(0, 500), (7, 7), (5000, 1000)])
def test_page_sizes(asked, given):
    assert len(page([f"{i:04}" for i in range(2000)], asked)[0]) == given


@pytest.mark.parametrize(("size", "given"), [(MAX_PAGE_BYTES // 2, 2), (MAX_PAGE_BYTES * 2, 1)])
def test_large_items_make_short_pages_but_never_empty_ones(size, given):
    first, token = page("abc", 0, size_of=lambda _: size)
    assert len(first) == given
    assert first + page("abc", 0, token)[0] == ["a", "b", "c"]


@pytest.mark.parametrize("token", ["not a token", "é", "/w==", "YQ"])
def test_a_bad_token_is_refused(token):
    with pytest.raises(InvalidInputError, match="page_token"):
        page("abc", 1, token)


def test_a_negative_size_is_refused():
    with pytest.raises(InvalidInputError, match="page_size: -1"):
        page("abc", -1)
