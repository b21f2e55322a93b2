"""What differs between the merge base and the working tree."""
