# A vote among sampled answers, in which each system's voice has a trained weight.
# The records hold the references and name the systems, so no other option is needed.
nbest: example/samples.dev.jsonl
out: ../runs/votes
