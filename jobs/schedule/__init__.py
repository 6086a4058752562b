"""Which night is due, what state it is in, and the order of its steps."""
