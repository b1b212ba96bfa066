import numpy as np
import pytest

from helpers import made_up, telling_sparse
from rerank import Lists, RerankError
from rerank.data.lists import pool
from rerank.data.ragged import argmax, descending, first_equal, offsets_of
from rerank.data.texts import Texts, paste
from rerank.runtime.threads import limited_to, over_shares, threaded_map


def test_inputs_without_candidates_are_absent():
    lists = Lists.from_candidates([["a", "b\nc"], [], ["d"]], [[[1], [2]], [], [[3]]], ["x"])
    assert lists.ids.tolist() == [0, 2]
    assert lists.text.strings() == ["a", "b\nc", "d"]


@pytest.mark.parametrize(
    ("features", "names", "cause"),
    [
        ([[[1]]], ["x"], "one row for each candidate"),
        ([[[1], [np.nan]]], ["x"], "finite"),
        ([[[1, 2], [3, 4]]], ["x", "x"], "1 distinct names for 2 columns"),
        ([[[1], [2, 3]]], ["x"], "must be"),
    ],
)
def test_bad_features_in_memory(features, names, cause):
    with pytest.raises(RerankError, match=cause):
        Lists.from_candidates([["a", "b"]], features, names)


def test_pooling_with_itself_drops_every_copy():
    lists, _ = made_up(lists=9, rows=(1, 6), sparse=telling_sparse)
    pooled = pool([lists, lists], [lists.row_hashes()] * 2)
    assert pooled.text.strings() == lists.text.strings()
    assert np.array_equal(pooled.row_hashes(), lists.row_hashes())
    assert pool([lists, lists]).sizes.tolist() == (2 * lists.sizes).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_ragged_operations_match_python(seed):
    random = np.random.default_rng(seed)
    runs = [random.integers(4, size=random.integers(1, 9)).tolist() for _ in range(20)]
    offsets, values = offsets_of([len(run) for run in runs]), np.concatenate(runs)
    starts = list(zip(offsets[:-1], runs, strict=True))
    assert argmax(values * 1.0, offsets).tolist() == [s + r.index(max(r)) for s, r in starts]
    assert first_equal(2 * values, offsets).tolist() == [
        s + r.index(v) for s, r in starts for v in r
    ]
    ordered = [s + i for s, r in starts for _, i in sorted((-v, i) for i, v in enumerate(r))]
    assert descending(values, offsets).tolist() == ordered


def test_paste():
    assert paste("<", Texts.of(["ä", ""]), Texts.of(["b", "cd"])).strings() == ["<äb", "<cd"]


def test_shares_cover_each_item_once_and_go_by_size():
    sizes, ranges = np.array([0, *[1] * 100, 100, 100, 0, 100, 0]), []
    with limited_to(2):
        over_shares(lambda *own: ranges.append(own), np.append(0, sizes.cumsum()), grain=10)
    assert [i for own in sorted(ranges) for i in range(*own)] == list(range(len(sizes)))
    assert [sizes[start:stop].sum() for start, stop in ranges] == [100] * 4


def test_threaded_map_keeps_order():
    with limited_to(3):
        assert list(threaded_map(abs, range(0, -50, -1))) == list(range(50))
