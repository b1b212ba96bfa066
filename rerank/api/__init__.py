"""The verbs that `rerank` exports. They take files or objects, and the command line calls them."""
