"""What is written for people to read: the check of a set, and the report."""
