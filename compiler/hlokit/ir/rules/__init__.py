"""What each operation requires of its operands, and the shape that it yields."""
