# A vote among sampled answers. The search learns how much each system's vote counts.
# The records hold the references and name the systems, so no other option is needed.
nbest: example/samples.dev.jsonl
out: ../runs/votes
