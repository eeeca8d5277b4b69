"""Which entries slimming keeps."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cuda import cuda12, cuda13, held
from wheelfix.cuda import coverage, images, slimming
from wheelfix.cuda.fatbin import read_containers
from wheelfix.cuda.targets import format_targets, parse_targets


def read(data):
    return read_containers(data, 0, len(data))


def slim(data, sm):
    file = io.BytesIO(data)
    freed = slimming.slim(file, read(data), parse_targets(sm))
    assert freed == slimming.removable(read(data), parse_targets(sm))
    return file.getvalue()


@pytest.mark.parametrize(
    ("codes", "sm", "kept"),
    [
        ("sm_61 sm_80 sm_86 compute_86", "86", "sm_86"),
        ("sm_61 sm_80 sm_86 compute_86", "61,89", "sm_61 sm_86"),
        ("sm_61 sm_80 sm_86 compute_86", "86+PTX", "sm_86 compute_86"),
        ("sm_61 sm_80 sm_86 compute_86", "86-virtual", "sm_86 compute_86"),
        ("sm_61 compute_61 compute_80 compute_90", "86", "compute_80"),
        ("sm_80 sm_86 compute_80", "87", "compute_80"),
        ("sm_90 sm_90a", "90", "sm_90a"),
        ("sm_90a compute_80 compute_90a", "90+PTX", "sm_90a compute_80 compute_90a"),
        ("sm_100a sm_100f sm_120", "100f", "sm_100a sm_100f"),
    ],
)
def test_the_best_usable_entry_stays(codes, sm, kept):
    data = cuda12().fatbin(codes)
    slimmed = slim(data, sm)
    (before,), (after,) = read(data), read(slimmed)
    assert sorted(held([after])[0].split()) == sorted(kept.split())
    originals = {entry.code: images.payload(data, entry) for entry in before.entries}
    assert all(images.payload(slimmed, e) == originals[e.code] for e in after.entries)
    assert slimmed[after.size :] == bytes(len(data) - after.size)


def test_concatenated_images_stay_or_go_together():
    data = cuda13().fatbin("sm_80 sm_86 sm_100 sm_120", "--concat")
    assert held(read(slim(data, "86"))) == ["sm_80 sm_86"]


def test_an_emptied_container_still_counts_as_a_gap_and_a_stub_does_not():
    stub, forgotten = cuda12().fatbin("sm_52 sm_61", kernel=None), cuda12().fatbin("sm_70")
    (target,) = parse_targets("86")
    for rest, verdict in ((stub, "native"), (forgotten, "partial")):
        after = read(slim(rest + cuda12().fatbin("sm_70 sm_86") + rest, "86"))
        assert coverage.cover(after, target).verdict == verdict
    assert held(after) == ["", "sm_86", ""]


CODES = ["sm_61", "sm_70", "sm_80", "sm_86", "sm_90a", "compute_61", "compute_80", "compute_90a"]
SOURCES = st.tuples(st.sets(st.sampled_from(CODES), min_size=1), st.sampled_from([None, "k", "k"]))
TARGETS = st.sets(st.sampled_from(["61", "75", "80+PTX", "86", "87", "90", "120"]), min_size=1)


@settings(max_examples=60)
@given(st.lists(SOURCES, min_size=1, max_size=4), TARGETS)
def test_verdicts_and_drivers_are_kept_and_a_second_pass_changes_nothing(sources, names):
    data = b"".join(cuda12().fatbin(" ".join(sorted(c)), kernel=kernel) for c, kernel in sources)
    targets = parse_targets(",".join(names))
    slimmed = slim(data, format_targets(targets))
    assert [each.offset for each in read(slimmed)] == [each.offset for each in read(data)]
    for target in targets:
        before, after = (coverage.cover(read(each), target) for each in (data, slimmed))
        assert (after.verdict, after.is_missing) == (before.verdict, before.is_missing)
        assert after.need.driver == before.need.driver
    assert slim(slimmed, format_targets(targets)) == slimmed
