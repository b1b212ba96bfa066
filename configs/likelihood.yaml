# The conditional log-linear model of Blunsom et al. 2008.
# Decode without `distinct` to get derivations, and apply with --decode max-translation.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/likelihood

method: likelihood
derivations: single  # The decoder's favourite derivation of the best text; or sum, as in the paper
# penalty: 10  # 1 / σ² of the Gaussian prior; 0 for none. Cross-validated if not set.
