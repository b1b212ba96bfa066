# Choose a query's paraphrase by the NDCG of what it retrieves (Wang et al. 2013).
# It needs --run and --qrels. See docs/recipes.md.
metric: retrieval@10
method: mert
