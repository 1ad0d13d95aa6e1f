"""Two assemblies of the same instructions."""

import pytest

from torchkiln.routes.splice.instructions import correspond

# je end; mov $1,%eax; nop; end: jmp elsewhere
OURS = bytes.fromhex("7406 b801000000 90 e900000000")
STARTS, FIELDS = [0, 2, 7, 8], {9}


def test_jumps_and_padding_may_have_other_lengths():
    theirs = bytes.fromhex("0f840a000000 b801000000 0f1f440000 eb10")
    found = correspond(OURS, STARTS, FIELDS, theirs)
    assert (found.starts[8], found.jumps) == (16, {9: 34})


@pytest.mark.parametrize(
    "theirs",
    [
        "7505 b801000000 eb10",
        "7400 b801000000 eb10",
        "7405 b802000000 eb10",
        "7405 b801000000 e800000000",
        "7405 b801000000 eb10 c3",
        "7405 b801000000",
    ],
)
def test_any_other_difference_counts(theirs):
    assert correspond(OURS, STARTS, FIELDS, bytes.fromhex("7405 b801000000 eb10"))
    assert not correspond(OURS, STARTS, FIELDS, bytes.fromhex(theirs))
