"""From judged lists to what optimisers take: scaling, pruning, and the rows' order."""
