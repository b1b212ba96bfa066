# Learning to rank on SVMlight or LETOR rows. See docs/recipes.md.
metric: ndcg@10
method: ndcg
