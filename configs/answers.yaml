# Pick the best of a language model's raw samples. The records hold the references, each sample's
# reward and whether it was cut off.
nbest: example/reasoning.dev.jsonl
metric: accuracy
answer: boxed  # Or auto, which finds the same here
out: ../runs/answers
