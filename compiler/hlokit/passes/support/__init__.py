"""What passes share: rewriting, comparing and drawing instructions."""
