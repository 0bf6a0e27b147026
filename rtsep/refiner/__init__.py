"""The causal network that turns the posterior into a complex filter. `training/model.py` defines it."""
