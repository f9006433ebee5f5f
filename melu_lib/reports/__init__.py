"""What is written for people to read: the check of a set, the findings, the methods and the page."""
