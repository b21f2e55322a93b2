"""Has tests record what they execute, and reads it back. Start at `recorder.py`."""
