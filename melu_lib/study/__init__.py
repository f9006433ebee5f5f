"""The stored format of a study, and reading it."""
