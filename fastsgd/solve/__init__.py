"""Minimising the objective: update rules, kernels, SGD, L-BFGS and the prior."""
