# Pairwise logistic loss with AdaGrad and L1 (Green et al. 2013). It gives small sparse models.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/adagrad

method: adagrad
epochs: 10
learning_rate: 0.05
# penalty: 0.03  # L1 strength on sparse weights. Cross-validated if not set.
