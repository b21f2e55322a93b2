"""What each language provides and uses. `interface` says what one must supply."""
