"""Stored results, papermill batches, reports and final models."""
