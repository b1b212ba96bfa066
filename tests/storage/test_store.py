import gzip
import json
import os
import shutil

import numpy as np
import pytest

import rerank
from helpers import DEV, EXAMPLE, INI, TEST, made_up, telling_sparse
from rerank.data.texts import Texts
from rerank.formats import files
from rerank.metrics.bleu import Bleu
from rerank.metrics.judging import judged
from rerank.storage import writing
from rerank.storage.store import Store

ROWS = gzip.decompress(DEV[0].read_bytes()).decode().splitlines(keepends=True)


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 400_000)
    monkeypatch.setattr(files, "CHUNK_BYTES", 100_000)


def vector(result, lists):
    return result.model.weights.vector(lists) * result.model.scorer.sharpness


@pytest.mark.parametrize("order", [1, -1], ids=["sorted", "unsorted"])
def test_a_store_holds_what_reading_gives(order, write, tmp_path):
    paths = [
        write("1", "".join(ROWS[::2])),
        write("2", "".join(ROWS[2000:9000:3][::order])),
        write("3", "".join(ROWS[5::7])),
    ]
    references = write("ref", DEV[1].read_text() + "\n\n")
    stored = rerank.store(paths, references, out=tmp_path / "store", feature="ngrams:1")
    lists, whole = rerank.annotate(paths, feature="ngrams:1"), stored.whole()
    assert len(stored.manifest.shards) > 3
    assert whole.offsets.tolist() == lists.offsets.tolist()
    assert (whole.row_hashes() == lists.row_hashes()).all()
    assert whole.inputs.references[0].strings() == DEV[1].read_text().splitlines()
    assert (whole.statistics == judged(lists, whole.inputs.references, Bleu()).statistics).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"level": "sentence"},
        {"method": "likelihood", "derivations": "single"},
        {"method": "pro"},
        {"held_out": 0.3},
        {"validation": TEST},
        {"method": "mira"},
        {"domains": EXAMPLE / "dev.domain"},
    ],
    ids=str,
)
def test_parts_train_as_the_whole_does_whatever_stays_in_memory(options, tmp_path):
    rerank.store(*DEV, out=tmp_path / "store")
    options, lists = options | {"init": INI, "penalty": 1}, rerank.read_lists(DEV[0])
    whole = rerank.train(*DEV, **options)
    kept, some = (rerank.train(tmp_path / "store", memory=gb, **options) for gb in (1, 0.002))
    assert kept.model.weights == some.model.weights
    assert vector(kept, lists) == pytest.approx(vector(whole, lists), abs=2e-3)
    for system in ("start", "trained"):
        scores = (own.scores["training"][system].score for own in (kept, whole))
        assert next(scores) == pytest.approx(next(scores), abs=0.02)


def test_large_lists_go_by_parts_with_sparse_features_folds_and_a_network(monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 40_000)
    lists, references = made_up(lists=60, rows=(2, 30), sparse=telling_sparse)
    for options in ({"search": False}, {"scorer": "mlp", "penalty": 3, "epochs": 1}):
        whole, parts = (rerank.train(lists, references, memory=gb, **options) for gb in (1, 0))
        assert parts.remarks[0] == whole.remarks[0]
        assert np.corrcoef(parts.model.scores(lists), whole.model.scores(lists))[0, 1] > 0.999


def test_other_commands_take_a_store(tmp_path):
    store = rerank.store(*TEST, out=tmp_path / "store").folder
    assert rerank.apply(INI, store) == rerank.apply(INI, TEST[0])
    assert rerank.evaluate(store, TEST[1], INI) == rerank.evaluate(*TEST, INI)


def test_lists_with_gains_and_keys(write, tmp_path):
    rows = "".join(f"{grade} qid:q{q} 1:{grade + q} 2:{q}\n" for q in range(9) for grade in (0, 2))
    rerank.store(write("ltr", rows), metric="ndcg", out=tmp_path / "store")
    result = rerank.train(tmp_path / "store", metric="ndcg")
    assert result.scores["training"]["trained"].score == pytest.approx(1)


def test_a_store_notices_what_changed(cli, write, tmp_path):
    nbest, references = write("dev", "".join(ROWS)), write("ref", DEV[1].read_text())
    store = tmp_path / "store"
    assert "300 lists" in cli("store", "--nbest", nbest, "--ref", references, "--out", store)
    train = "train", "--nbest", store, "--out", tmp_path / "model", "--overwrite", "--penalty", 1
    assert "tok:none|eff:no|smooth:exp, not chrF" in cli(*train, "--metric", "chrf", fails=True)
    assert "tok:13a" in cli(*train, "--tokenize", "13a", fails=True)
    assert "other references" in cli(*train, "--ref", EXAMPLE / "dev.de", fails=True)
    assert "lacks rerank:length" in cli(*train, "--feature", "length", fails=True)
    for path in (nbest, references):
        before = path.read_text()
        path.write_text(before.replace("the", "teh", 1))
        os.utime(path, (1, 1))
        assert f"{path} changed" in cli(*train, fails=True)
        path.write_text(before)
    nbest.unlink()
    assert "better than" in cli(*train, "--ref", DEV[1])


def test_damage_and_later_formats_are_named(tmp_path):
    store = tmp_path / "store"
    rerank.store(*DEV, out=store)
    os.truncate(store / "shard-00001/dense.npy", 1000)
    with pytest.raises(rerank.RerankError, match="shard-00001 is damaged"):
        rerank.train(store)
    (store / "store.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(rerank.RerankError, match="format 99; upgrade"):
        rerank.train(store)


def test_nothing_is_lost_or_half_written(write, tmp_path):
    store = tmp_path / "store"
    with pytest.raises(rerank.RerankError, match="something other than a store"):
        rerank.store(*DEV, out=write("mine/notes", "").parent, overwrite=True)
    rerank.store(*DEV, out=store)
    notes = write("store/notes", "mine")
    with pytest.raises(rerank.RerankError, match="overwrite=True"):
        rerank.store(*TEST, out=store)
    with pytest.raises(rerank.RerankError, match="180 lines"):
        rerank.store(DEV[0], TEST[1], out=store, overwrite=True)
    assert len(Store.open(store).whole()) == 300
    assert len(rerank.store(*TEST, out=store, overwrite=True).whole()) == 180
    assert notes.read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine", "store"]


def test_a_store_of_format_1_opens(tmp_path):
    """Built as docs/formats.md describes it, without the writer."""
    text, reference = Texts.of(["a b c x", "a b c d"]), Texts.of(["a b c d"])
    statistics = [[3, 4, 2, 3, 1, 2, 0, 1, 4], [4, 4, 3, 3, 2, 2, 1, 1, 4]]
    arrays = {
        "reference-0/offsets": reference.offsets,
        "reference-0/text": reference.data,
        "shard-00000/ids": np.array([0]),
        "shard-00000/offsets": np.array([0, 2]),
        "shard-00000/text-offsets": text.offsets,
        "shard-00000/text": text.data,
        "shard-00000/dense": np.array([[0.0], [1.0]]),
        "shard-00000/sparse-offsets": np.array([0, 0, 1]),
        "shard-00000/sparse-columns": np.int32([0]),
        "shard-00000/sparse-values": np.array([1.0]),
        "shard-00000/sparse-names": np.int32([1]),
        "shard-00000/statistics": np.float32(statistics),
    }
    for name, array in arrays.items():
        (tmp_path / "old" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "old" / name, array)
    (tmp_path / "old/store.json").write_text(
        '{"format_version": 1, "metric": "BLEU|nrefs:1|case:mixed|tok:none|eff:no|smooth:exp",'
        '"references": 1, "sources": [], "layout": {"f": 1}, "names": ["s_a", "s_b"],'
        '"absent_is_zero": false, "keys": null, "shards": [[1, 2, 1]]}'
    )
    weights = rerank.train(
        shutil.move(tmp_path / "old", tmp_path / "moved"), search=False
    ).model.weights
    assert weights.dense["f"][0] > 0
    assert weights.sparse["s_b"] > 0 == weights.sparse["s_a"]
