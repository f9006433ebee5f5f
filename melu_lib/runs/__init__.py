"""Cross-validation: in this process, or through papermill on workers and Slurm."""
