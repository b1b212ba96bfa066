# Compose a transcript from the words of several. The records name the workers and hold the references.
nbest: example/transcripts.dev.jsonl
out: ../runs/compose

compose: true
metric: wer
normalise: true
