import random
import zlib

import deflate
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelfix.wheel.pieces import deflate_piece, reopen

KINDS = {
    "noise": lambda rng, size: rng.randbytes(size),
    "zeros": lambda rng, size: bytes(size),
    "repeats": lambda rng, size: (rng.randbytes(50) * size)[:size],
    "words": lambda rng, size: b" ".join(b"%d" % rng.randrange(9999) for _ in range(size // 5)),
}
stretches = st.lists(st.tuples(st.sampled_from(sorted(KINDS)), st.integers(0, 80_000)), max_size=3)


@settings(max_examples=80)
@given(st.lists(stretches, min_size=2, max_size=3), st.integers(0, 9))
def test_pieces_join_into_one_stream(plan, level):
    rng = random.Random(0)
    pieces = [b"".join(KINDS[kind](rng, size) for kind, size in piece) for piece in plan]
    stream = b"".join(deflate_piece(piece, level, last=False) for piece in pieces[:-1])
    stream += deflate_piece(pieces[-1], level, last=True)
    inflater = zlib.decompressobj(-15)
    assert inflater.decompress(stream) == b"".join(pieces)
    assert (inflater.eof, inflater.unused_data) == (True, b"")


@pytest.mark.parametrize("kind", sorted(KINDS))
def test_the_last_block_is_found_without_falling_back_to_zlib(kind):
    data = KINDS[kind](random.Random(1), 1_000_000)
    stream = bytes(deflate.deflate_compress(data, 6))
    assert len(reopen(stream, data)) - len(stream) in (4, 5)


def test_a_stream_that_does_not_end_in_the_data_is_not_reopened():
    data = KINDS["words"](random.Random(1), 100_000)
    assert reopen(bytes(deflate.deflate_compress(data, 6)), data[:-1] + b"?") is None
