"""Loss functions on tensors, shared by the networks."""
