"""Train and evaluate linear classifiers on data far larger than memory."""
