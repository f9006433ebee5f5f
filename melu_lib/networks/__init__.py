"""Backbones, their pretrained weights, and replacing the ReLUs of a model."""
