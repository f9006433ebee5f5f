"""The marked assignment. It holds the solution, so the wheel and the site omit it."""
