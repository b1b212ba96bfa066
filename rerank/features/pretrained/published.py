"""Rerankers whose first releases do not say how they are called: their makers' prompts."""

import re
from typing import NamedTuple


class Published(NamedTuple):
    name: str  # A pattern
    model_types: tuple[str, ...]
    prompt: str
    yes: str
    no: str | None
    instruction: str = ""


_PUBLISHED = (
    Published(
        "qwen3-reranker",
        ("qwen3",),
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query "
        'and the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
        "<|im_start|>user\n<Instruct>: {instruction}\n<Query>: {query}\n<Document>: {document}"
        "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
        "yes",
        "no",
        "Given a web search query, retrieve relevant passages that answer the query",
    ),
    Published(
        r"mxbai-rerank-\w+-v2",
        ("qwen2",),
        "<|im_start|>system\nYou are Qwen, created by Alibaba Cloud. You are a helpful assistant."
        "<|im_end|>\n<|im_start|>user\nquery: {query}\ndocument: {document}\nYou are a search "
        "relevance expert who evaluates how well documents match search queries. For each "
        "query-document pair, carefully analyze the semantic relationship between them, then "
        "provide your binary relevance judgment (0 for not relevant, 1 for relevant).\nRelevance:"
        "<|im_end|>\n<|im_start|>assistant\n",
        "1",
        "0",
    ),
    Published(
        "bge-reranker-v2-gemma",
        ("gemma",),
        "A: {query}\nB: {document}\n{instruction}",
        "Yes",
        None,
        "Given a query A and a passage B, determine whether the passage contains an answer to the "
        "query by providing a prediction of either 'Yes' or 'No'.",
    ),
    Published(
        "monot5|inranker", ("t5",), "Query: {query} Document: {document} Relevant:", "true", "false"
    ),
)


def published(name: str, model_type: str) -> Published | None:
    """By the name on the hub, or by a folder that is named after it."""
    alike = (own for own in _PUBLISHED if model_type in own.model_types)
    return next((own for own in alike if re.search(own.name, name, re.IGNORECASE)), None)
