"""The centre and scale of every feature, fitted on the sample and stored in the model."""
