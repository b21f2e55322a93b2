"""HLO text: `parser` reads it and `printer` writes it."""
