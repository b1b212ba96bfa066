# Listwise training: rank the whole top of each list well.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/ndcg

method: ndcg
ndcg_loss: lambda  # LambdaLoss, or approx for ApproxNDCG
cutoff: 20         # Cost grows with cutoff × list length
epochs: 10
