"""Backbones, their pretrained weights, and replacing the activations of a model."""
