"""Preconditioned L-BFGS over exact passes: it measures how far a model is from the optimum, and closes the gap."""
