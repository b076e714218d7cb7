"""What users run: the command line, the scikit-learn estimator, and `convert`."""
