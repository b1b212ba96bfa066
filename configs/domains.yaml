# Weights for each domain, and a router that finds the domain of new sentences.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/domains

domains: example/dev.domain  # Without labels, use `clusters: auto` instead
source: example/dev.de       # For the router
