"""The public functions, one for each command. Each takes a table through the five steps."""
