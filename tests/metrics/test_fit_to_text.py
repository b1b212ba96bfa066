"""The metric, its tokeniser and the check of references suit the text that they are given."""

import jiwer
import numpy as np
import pytest
import sacrebleu

import rerank
from helpers import corrupted
from rerank import RerankError
from rerank.data import Texts, argmax
from rerank.metrics import oracle_scores
from rerank.metrics.mismatch import reference_mismatch
from rerank.metrics.scripts import script_tokenizer
from rerank.metrics.suggestion import are_answers

HAN = [chr(0x4E00 + 7 * number) for number in range(200)]
LETTERS = {
    "chinese": HAN,
    "japanese": HAN[:60] + [chr(code) for code in range(0x3042, 0x3090)],
    "thai": [chr(code) for code in range(0x0E01, 0x0E2F)],
}
TOKENIZERS = {"chinese": "zh", "japanese": "char", "thai": "char"}


def unspaced(script, inputs=30):
    """Rows with a fifth of their letters wrong, and references."""
    random = np.random.default_rng(0)
    wanted = random.choice(LETTERS[script], (inputs, 1, 24))
    wrong = random.choice(LETTERS[script], (inputs, 4, 24))
    rows = np.where(random.random(wrong.shape) < 0.2, wrong, wanted)
    return [["".join(row) + "。" for row in own] for own in rows], [
        "".join(own[0]) + "。" for own in wanted
    ]


def mismatch(rows, references, **options):
    lists = rerank.judge(rows, references, **options)
    return reference_mismatch(lists.take(argmax(oracle_scores(lists), lists.offsets)))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("我今天下午要和 Anna 开会。", "zh"),
        ("𠮷𠮷𠮷𠮷", "zh"),
        ("今日は図書館で本を読みました。", "char"),
        ("วันนี้อากาศดีมาก เราจะไปเที่ยวทะเลกัน", "char"),
        ("ខ្ញុំចូលចិត្តអានសៀវភៅ", "char"),
        ("我 今天 下午 要 开会 。", ""),
        ("วันนี้ อากาศ ดี มาก", ""),
        ("오늘 날씨가 정말 좋습니다.", ""),
        ("आज मौसम बहुत अच्छा है।", ""),
        ("She said “hello” in 北京 — twice 🙂🙂", ""),
        ("", ""),
    ],
)
def test_the_script_chooses_a_tokeniser(line, expected):
    assert script_tokenizer(Texts.of([line, ""])) == expected


@pytest.mark.parametrize("script", LETTERS)
def test_metrics_of_words_split_text_without_spaces(script):
    (rows, wanted), name = unspaced(script), TOKENIZERS[script]
    firsts = [own[0] for own in rows]
    spaced = [list(map(" ".join, side)) for side in (firsts, wanted)]
    expected = {
        None: sacrebleu.corpus_bleu(firsts, [wanted], tokenize=name).score,
        "wer": 100 * jiwer.wer(spaced[1], spaced[0]),
        "ter": sacrebleu.corpus_ter(spaced[0], [spaced[1]]).score,
    }
    for metric, score in expected.items():
        scores = rerank.evaluate(rows, [wanted], metric=metric, samples=0)
        assert scores["first-best"].score == pytest.approx(score)
        assert f"|tok:{name}|" in scores.signature
    for metric in ("bleu", "wer", "chrf", "cer", "rouge2"):
        assert mismatch(rows, [wanted], metric=metric) is None
    assert "shifted" in mismatch(rows, [wanted[1:] + wanted[:1]])


def test_a_named_tokeniser_is_obeyed():
    rows, wanted = unspaced("chinese")
    assert "|tok:13a|" in rerank.evaluate(rows, [wanted], tokenize="13a", samples=0).signature


def test_a_model_remembers_normalising_before_splitting():
    rows, wanted = unspaced("chinese")
    result = rerank.train(rows, [wanted], feature="mbr:wer", normalise=True, quiet=True)
    scores = rerank.evaluate(rows, [wanted], result.model, samples=0)
    assert scores.signature.startswith("WER|nrefs:1|case:lc|tok:jiwer+zh|")
    bare = [[line[:-1] for line in side] for side in (wanted, [own[0] for own in rows])]
    assert scores["first-best"].score == pytest.approx(100 * jiwer.cer(*bare))


@pytest.mark.parametrize("inputs_with_more", [1, 3, 15])
def test_only_some_inputs_may_have_another_reference(inputs_with_more):
    random = np.random.default_rng(0)
    wanted, rows = zip(*(corrupted(random, [2, 4]) for _ in range(200)), strict=True)
    more = [line if number < inputs_with_more else "" for number, line in enumerate(wanted)]
    assert mismatch(list(rows), [list(wanted), more]) is None


def test_a_partial_file_of_another_set_is_still_noticed():
    random = np.random.default_rng(0)
    wanted, rows = zip(*(corrupted(random, [2, 4]) for _ in range(60)), strict=True)
    other = [corrupted(random, [])[0] for _ in range(20)] + [""] * 40
    assert "references of file 2; is that" in mismatch(list(rows), [list(wanted), other])


def test_summaries_may_share_few_words_with_their_references():
    random = np.random.default_rng(0)
    wanted, rows = zip(*(corrupted(random, [12, 13]) for _ in range(40)), strict=True)
    assert mismatch(list(rows), [list(wanted)], metric="rouge1") is None
    assert "another set" in mismatch(list(rows), [list(wanted[::-1])], metric="rouge1")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["12"] * 49 + ["the set of all the even numbers"], True),
        (["北京", "中华人民共和国", "กรุงเทพ", ""], True),
        (["我今天下午要开会。"] * 5, False),
        (["Yes.", "No.", "I do not think so.", "Where did you leave it?"], False),
    ],
)
def test_short_answers_are_told_from_sentences(lines, expected):
    assert are_answers(lines) == expected


def test_one_long_answer_leaves_the_metric_accuracy():
    wanted = [*map(str, range(49)), "the set of all the even numbers"]
    scores = rerank.evaluate([[answer, "x"] for answer in wanted], [wanted], samples=0)
    assert scores.signature.startswith("accuracy|")


def test_normalising_keeps_accuracy_for_answers():
    scores = rerank.evaluate([["New - York!"], ["Rome"]], [["new york", "Oslo"]], normalise=True)
    assert scores.signature.startswith("accuracy|nrefs:1|case:lc|tok:jiwer|")
    assert scores["first-best"].score == 50


def test_gains_take_an_option_of_text_only_for_a_vote():
    records = [{"id": 0, "text": text, "gain": int(text != "b")} for text in "bAa"]
    scores = rerank.evaluate(records, feature="vote", lowercase=True, samples=0)
    assert scores.signature.startswith("gain|")
    with pytest.raises(RerankError, match="lowercase is only for"):
        rerank.evaluate(records, metric="gain", lowercase=True)
