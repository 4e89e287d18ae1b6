"""FedCore beside its baselines: real training, in virtual time."""
