"""From a model's raw output to its final answer, and which answers are equal."""

from rerank.answers.choosing import are_answers, choose_convention
from rerank.answers.extraction import AUTO, EXACT, Answers, Convention
