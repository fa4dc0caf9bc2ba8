"""The place that PyTorch gives make_fx."""
