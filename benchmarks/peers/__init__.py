"""The peers: our networks and losses in PyTorch, from their definitions, and baseline registration methods.

A model has two forms. The *usual* form is eager and uses Conv1d layers, as most published code does. The
*tuned* form (`tuned=True`) uses batched matrix products, `torch.compile` and, on a GPU, CUDA graphs.
"""
