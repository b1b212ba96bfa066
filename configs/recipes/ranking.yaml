# Learning to rank on SVMlight or LETOR rows.
# scripts/recipes/ranking.py runs it on public data.
metric: ndcg@10
method: ndcg
