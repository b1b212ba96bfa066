import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

import rerank
from helpers import TEST
from rerank.features import costly
from rerank.features.language_model import LanguageModel
from rerank.features.prefix_tree import windows

DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
    ),
]
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.5}
ARCHITECTURES = {
    "llama": (True, {"intermediate_size": 16, "num_attention_heads": 2}),
    "bloom": (False, {"n_head": 2}),
    "mamba": (False, {}),
}


def from_hub(name):
    try:
        hf_hub_download(name, "config.json")
    except Exception as error:
        pytest.skip(f"cannot download {name}: {type(error).__name__}")
    return name


@pytest.fixture(scope="module")
def gpt():
    return from_hub("distilbert/distilgpt2")


@pytest.fixture(scope="module")
def lists():
    return rerank.read_lists(TEST[0]).select(np.arange(3))


@pytest.fixture
def small_model(gpt, tmp_path):
    def small_model(kind="llama", seed=0):
        torch.manual_seed(seed)
        options = SMALL | ARCHITECTURES[kind][1]
        config = transformers.AutoConfig.for_model(kind, vocab_size=50257, **options)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "my_lm")
        transformers.AutoTokenizer.from_pretrained(gpt).save_pretrained(tmp_path / "my_lm")
        return str(tmp_path / "my_lm")

    return small_model


def one_by_one(name, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model, end = transformers.AutoModelForCausalLM.from_pretrained(name), tokenizer.eos_token_id
    rows = (torch.tensor([[end, *tokenizer(text).input_ids, end]]) for text in texts)
    with torch.no_grad():
        return [-model(row, labels=row).loss.item() * (row.shape[1] - 1) for row in rows]


def column(lists, feature, **options):
    return rerank.annotate(lists, feature=feature, **options).dense[:, -1]


@pytest.mark.parametrize("size", [0, 5, 1000])
def test_each_step_of_a_window_sees_exactly_its_prefix(size):
    random = np.random.default_rng(size)
    sequences = [[9, *random.integers(3, size=random.integers(1, 7)).tolist()] for _ in range(60)]
    rebuilt, nodes = [[9] for _ in sequences], 0
    for window in windows(sequences, size):
        visible, nodes = window.visible(), nodes + len(window.tokens)
        for own, node, target in zip(window.sequences, window.nodes, window.targets, strict=True):
            assert window.tokens[visible[node]].tolist() == rebuilt[own]
            assert window.depths[node] == len(rebuilt[own]) - 1
            rebuilt[own].append(target)
    assert rebuilt == sequences
    prefixes = {tuple(own[:n]) for own in sequences for n in range(1, len(own))}
    assert nodes == len(prefixes) or size < 1000


@pytest.mark.parametrize("device", DEVICES)
def test_the_tree_gives_the_scores_of_single_rows(gpt, lists, device):
    lists = lists.take(np.arange(0, lists.rows, 4))
    feature, expected = f"lm:{gpt},text=raw", one_by_one(gpt, lists.text.strings())
    exact, reduced = (
        column(lists, feature, precision=own, device=device) for own in ("float32", "bfloat16")
    )
    assert exact == pytest.approx(expected, abs=1e-3)
    assert reduced == pytest.approx(expected, abs=0.5)
    assert (reduced != exact).any()


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_other_architectures_are_right_with_or_without_the_tree(kind, small_model):
    folder, texts = small_model(kind), ["a cat sat", "a cat ran off", "a dog sat", "", "a cat"]
    model = LanguageModel(folder, torch.device("cpu"))
    assert (model.window > 0) == ARCHITECTURES[kind][0]
    assert model.scores(texts) == pytest.approx(one_by_one(folder, texts), abs=1e-3)


def test_a_stopped_run_resumes_and_a_changed_model_does_not(small_model, lists, monkeypatch):
    feature, score, seen = f"lm:{small_model()}", LanguageModel.scores, []

    def stopping(self, texts):
        seen.append(len(texts))
        if len(seen) == 3:
            raise KeyboardInterrupt
        return score(self, texts)

    monkeypatch.setattr(costly, "_ROWS_PER_SAVE", 10)
    monkeypatch.setattr(LanguageModel, "scores", stopping)
    with pytest.raises(KeyboardInterrupt):
        column(lists, feature)
    first = column(lists, feature)
    backwards = lists.take(np.arange(lists.rows)[::-1].copy())
    assert column(backwards, feature)[::-1].tolist() == first.tolist()
    assert sum(seen) == len(set(lists.text.strings())) + 10
    assert (column(lists, f"lm:{small_model(seed=1)}") != first).all()


def test_a_model_in_a_folder_goes_through_files_and_training(small_model, cli, write, tmp_path):
    rows = "".join(f"{i} ||| a b c {w} ||| f= 0 ||| 0\n" for i in range(3) for w in "xdy")
    raw, references = write("raw", rows), write("ref", "a b c d\n" * 3)
    feature = "--feature", f"lm:{small_model()}", "ngrams:1"
    annotated = write("annotated", cli("annotate", "--nbest", raw, *feature))
    cli("train", "--nbest", annotated, "--ref", references, "--out", tmp_path / "model")
    assert cli("apply", "--model", tmp_path / "model", "--nbest", raw) == references.read_text()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["forward", "reverse"])
def test_sequence_to_sequence_scores_match_the_models_loss(kind, device):
    name, prompt = from_hub("google-t5/t5-small"), "translate English to German:"
    texts, source = [["A cat.", "A big old cat."], ["Yes."]], ["Eine Katze.", "Ja, gerne doch."]
    lists = rerank.Lists.from_candidates(texts, [[[0]] * 2, [[0]]])
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model, expected = transformers.AutoModelForSeq2SeqLM.from_pretrained(name), []
    for own, line in zip(texts, source, strict=True):
        for text in own:
            given, target = (line, text) if kind == "forward" else (text, line)
            inputs = tokenizer(f"{prompt} {given}", text_target=target, return_tensors="pt")
            expected.append(-model(**inputs).loss.item() * inputs.labels.shape[1])
    options = {"feature": f"{kind}:{name},prompt={prompt}", "source": source, "device": device}
    assert column(lists, precision="float32", **options) == pytest.approx(expected, abs=1e-3)
    assert column(lists, precision="bfloat16", **options) == pytest.approx(expected, rel=0.05)


def test_faults_are_one_line(gpt, lists, tmp_path, write):
    with pytest.raises(rerank.RerankError, match="cannot load the model"):
        column(lists, f"lm:{write('empty/file', '').parent}")
    with pytest.raises(rerank.RerankError, match="cannot use the cache"):
        column(lists, f"lm:{gpt}", cache=write("file", ""))
    with pytest.raises(rerank.RerankError, match="takes 1024 tokens"):
        column(rerank.Lists.from_candidates([["a " * 2000]], [[[0]]]), f"lm:{gpt}")
