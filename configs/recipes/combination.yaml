# System combination: pick each sentence from the outputs of several systems.
# rerank train --config configs/recipes/combination.yaml --nbest dev/systems --ref dev.ref --out MODEL
format: systems  # A file for each system, aligned by line
metric: bleu     # Or chrf, ter or wer
feature: mbr:chrf  # The agreement to learn weights for; mbr:wer suits speech
