from rerank.cli.main import run

run()
