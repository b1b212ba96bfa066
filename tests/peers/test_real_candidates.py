"""Public candidates, as their makers saved them, against the libraries that score them."""

import gzip
import json

import ir_measures
import pytest
import sacrebleu

import rerank
from rerank.formats.files import read_lines


@pytest.fixture
def having(data):
    def having(name):
        if not (data / name).exists():
            pytest.skip(f"the data folder has no {name}")
        return data / name

    return having


def test_each_wmt_system_scores_as_in_sacrebleu(having):
    folder = having("wmt/22.de-en/test")
    bleu = rerank.evaluate(
        folder / "systems", folder / "reference.gz", metric="bleu,chrf", samples=0
    )
    references = [read_lines(folder / "reference.gz")]
    for path in sorted((folder / "systems").iterdir())[::4]:
        peers = sacrebleu.corpus_bleu, sacrebleu.corpus_chrf
        for ours, peer in zip((bleu, *bleu.other_metrics), peers, strict=True):
            assert ours[path.stem].score == pytest.approx(peer(read_lines(path), references).score)


def test_each_trec_run_scores_as_in_ir_measures(having):
    folder, measures = (
        having("trecdl/2020"),
        [ir_measures.nDCG @ 10, ir_measures.AP, ir_measures.RR],
    )
    runs, qrels = sorted((folder / "runs").iterdir()), folder / "qrels.gz"
    ndcg = rerank.evaluate(runs, qrels=qrels, metric="ndcg@10,map,mrr", samples=0)
    peer = ir_measures.evaluator(measures, ir_measures.read_trec_qrels(str(qrels)))
    texts = {run.stem: read_lines(run) for run in runs}
    texts["rrf"] = rerank.apply(None, runs, feature="rrf", output="trec")
    for name, lines in texts.items():
        expected = peer.calc_aggregate(ir_measures.read_trec_run("\n".join(lines)))
        scores = [each[name].score for each in (ndcg, *ndcg.other_metrics)]
        assert scores == pytest.approx([expected[measure] for measure in measures], abs=1e-6)


def test_gsm8k_solutions_come_back_exactly(having):
    path = having("gsm8k/example_model_solutions.jsonl.gz")
    with gzip.open(path) as file:
        records = list(map(json.loads, file))
    back = list(map(json.loads, rerank.apply(None, path, feature="mbr", output="records")))
    for row in (value for record in back for value in record.values() if isinstance(value, dict)):
        del row["rerank_score"], row["rerank_rank"]
    assert back == records
    solved = [any(v["is_correct"] for v in r.values() if isinstance(v, dict)) for r in records]
    assert rerank.evaluate(path, samples=0)["oracle"].score == pytest.approx(
        sum(solved) / len(solved)
    )
