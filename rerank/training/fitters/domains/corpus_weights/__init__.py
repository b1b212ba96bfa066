"""Fitting the weights λ of those corpora that Moses's count tables come from."""
