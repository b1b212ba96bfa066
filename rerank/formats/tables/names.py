"""What a key's name proposes. Its values have the last word."""

import re
from collections import defaultdict
from functools import lru_cache

Key = tuple[str, ...]  # A path through nested objects; a number is a place in a list
ONLY = "[]"  # In a key: the item of a list that holds just one

ROLES = (
    "id",
    "candidates",
    "text",
    "document",
    "reference",
    "source",
    "gain",
    "system",
    "voter",
    "word_confidences",
    "features",
)

# Each role's usual keys, in tiers from the surest down.
_USUAL = {
    "id": (
        "custom_id",
        "id",
        "qid query_id question_id input_id prompt_id problem_id task_id example_id segment_id "
        "sent_id sentence_id source_id src_id utt utt_id utterance utterance_id uid key seg_id "
        "unique_id instance_id item_id q_id topic topic_id audio_filepath",
        "doc_id question_idx question_index problem_idx problem_index prompt_idx prompt_index",
    ),
    "candidates": (
        "candidates",
        "choices hypotheses hyps nbest n_best beams samples outputs responses completions "
        "generations translations solutions predictions documents passages texts preds resps "
        "rollouts attempts summaries ctxs hits docs cands alternatives",
    ),
    "text": (
        "text pred_text",
        "candidate hypothesis hyp translation mt completion response output solution prediction "
        "pred generated_text generation content sample contents resp model_answer predict",
        "answer transcript transcription sentence passage document summary code body "
        "predicted_answer pred_answer generated_answer llm_answer turns decoded value program",
    ),
    "document": ("docno", "doc_id docid document_id passage_id pid corpus_id doc_no"),
    "reference": (
        "reference references",
        "ref refs target targets tgt gold ground_truth gt gold_answer expected label answer "
        "answers correct_answer expected_answer reference_answer gt_answer true_answer "
        "ground_truth_answer gt_ans groundtruth ground_truths gold_answers golden_answers golds "
        "gts ideal expected_output reference_text target_text ref_text",
        "output transcript transcription text",
    ),
    "source": ("source", "src question problem query prompt input instruction article"),
    "gain": (
        "gain",
        "is_correct correct label relevance rel grade gains labels correctness "
        "is_selected is_corrects",
        "passed pass success solved acc accuracy em exact_match graded verdict",
    ),
    "system": (
        "system",
        "model sys model_name system_name engine systems models generator model_id system_id "
        "agent agent_name llm retriever",
    ),
    "voter": ("voter", "worker annotator transcriber rater performer labeler labeller"),
    # Beside a voter, these name the input. Elsewhere a `task` is often a whole data set.
    "crowd_task": ("task hitid hit_id unit_id _unit_id", "item recording clip audio audio_url"),
    "word_confidences": ("word_confidences", "word_confidence word_probabilities word_probs"),
    "cut_off": ("finish_reason finish_reasons done_reason", "stop_reason stop_reasons"),
}
_TIERS: dict[str, dict[str, tuple[int, int]]] = {
    role: {
        name: (tier, place)
        for tier, names in enumerate(tiers)
        for place, name in enumerate(names.split())
    }
    for role, tiers in _USUAL.items()
}
GENERATED = 1  # The last tier of texts that surely are candidates

# Names of references that may also be a candidate's own answer, or its grade
DOUBTFUL_REFERENCES = {"label", "answer", "answers", *_USUAL["reference"][2].split()}
DOUBTFUL_GAINS = {"label", "grade"}  # Which may also be the input's
# Lists that may also be what a model was shown
SHOWN = {"choices", "documents", "passages", "ctxs", "hits", "docs"}
DOCUMENTS = {*SHOWN - {"choices"}, "results"}

_GIVEAWAYS = re.compile(
    r"(in)?correct(s|ness)?|right|wrong|labels?|gold|refs?|reference|target|truth|answer|oracle|rel|"
    r"relevan(t|ce)|grade|graded|gain|wer|cer|bleu|chrf|ter|rouge\w*|meteor|f1|em|exact|acc|"
    r"accuracy|ndcg|pass(e[ds])?|success|solved|best|chosen|winner|errors?|edits?|gt"
)
_BOOKKEEPING = re.compile(
    r"|(.*[_.])?(ids?|idx|index|seed|created)|unnamed.*|rerank_.*|__.*|(finish|stop)_reasons?"
)


@lru_cache(4096)
def plain(name: str) -> str:
    """`Ground Truth` and `groundTruth` as `ground_truth`."""
    return re.sub(r"[ :-]+|(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()


@lru_cache(4096)
def name_of(key: Key) -> str:
    """The last name in a key. That of `query.text` is `query`."""
    names = [plain(part) for part in key if part not in (ONLY, "parts") and not part.isdecimal()]
    is_wrapped = len(names) > 1 and names[-1] in ("text", "content")
    if is_wrapped and names[-2] in (*_TIERS["source"], "answers", "choices", "reference", "target"):
        return names[-2]
    return names[-1].removesuffix("_list") if names else ""


def dotted(key: Key) -> str:
    return ".".join(key).replace(ONLY, "0")


def label_of(key: Key) -> str:
    return "_".join(".".join(part for part in key if part != ONLY).split())


@lru_cache(16384)
def tier_of(role: str, key: Key) -> tuple[int, int] | None:
    """A key's tier, and its place in that. Last come names that only hold a usual word."""
    name, usual = name_of(key), _TIERS[role]
    if name in usual or "_" not in name or name.startswith("rerank_"):
        return usual.get(name)
    first, *_, last = name.split("_")
    is_output = last in _TIERS["candidates"] or last in _TIERS["text"]
    is_input = first in _TIERS["source"] or first in _TIERS["reference"]
    is_input = (is_input or is_giveaway(key)) and first not in ("output", "answer")
    is_like = {
        "candidates": (last in usual or last == "answers") and not is_input,
        "text": is_output and not is_input,
        "source": first in usual and last in ("text", "content", "audio", "sentence"),
        "gain": last == "status",
        "voter": re.sub("_(id|name)$", "", name).rpartition("_")[2] in usual,
    }
    return (len(_USUAL[role]), 0) if is_like.get(role) else None


@lru_cache(256)
def proposals(role: str, keys: tuple[Key, ...]) -> tuple[tuple[Key, ...], ...]:
    """The keys that may have a role, in groups of equal standing: by tier, then by depth."""
    groups = defaultdict(list)
    for key in keys:
        if tier := tier_of(role, key):
            groups[tier[0], len(key)].append((tier[1], key))
    return tuple(tuple(key for _, key in sorted(groups[rank])) for rank in sorted(groups))


def is_within(role: str, key: Key, tier: int) -> bool:
    found = tier_of(role, key)
    return found is not None and found[0] <= tier


@lru_cache(4096)
def is_giveaway(key: Key) -> bool:
    words = re.findall(r"[a-z]+1?", plain("_".join(key)))
    return not key[-1].startswith("rerank:") and any(map(_GIVEAWAYS.fullmatch, words))


@lru_cache(4096)
def is_bookkeeping(key: Key) -> bool:
    if key[-1].startswith("rerank:"):
        return False
    is_name = is_within("document", key, 1) or is_within("id", key, 2)
    return is_name or _BOOKKEEPING.fullmatch(plain(key[-1])) is not None
