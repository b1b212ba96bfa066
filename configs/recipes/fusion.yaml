# Fusion of search runs, with a trained weight on each run's scores and ranks.
# rerank train --config configs/recipes/fusion.yaml --nbest runs/* --qrels qrels --out MODEL
format: trec
metric: ndcg@10  # Or map, mrr, precision@K or recall@K
method: ndcg
feature: fusion  # The rule to start from; or rrf
