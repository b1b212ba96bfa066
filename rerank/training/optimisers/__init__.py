"""What moves weights: L-BFGS, mini-batches, line searches, annealing and fine-tuning."""
