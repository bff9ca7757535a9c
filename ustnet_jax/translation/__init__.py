"""USTNet: the model, its training, inference and evaluation."""
