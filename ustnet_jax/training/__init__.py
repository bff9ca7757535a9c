"""The training loop that every model uses, and the run directory that it writes."""
