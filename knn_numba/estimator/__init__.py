"""What every estimator shares: parameters, validation, targets and the model file."""
