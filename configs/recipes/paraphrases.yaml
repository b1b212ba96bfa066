# Choose a query's paraphrase by the NDCG of what it retrieves (Wang et al. 2013).
# It needs --run and --qrels.
# scripts/recipes/paraphrases.py runs it on public data.
metric: retrieval@10
method: mert
