# Expected BLEU with annealing: the default, and the best first choice.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/expected-gain

method: expected-gain
level: corpus  # Or sentence, for the mean of sentence gains
epochs: 2      # Annealing stages
# penalty: 0.7  # L2 strength. Cross-validated if not set.
