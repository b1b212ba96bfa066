# The averaged perceptron of Liang et al. 2006.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/perceptron

method: perceptron
update: local  # Towards the best row; bold: towards the reference only; hybrid: bold if it can
epochs: 10
learning_rate: 0.003
