"""What is fitted on the sample and stored in the model."""
