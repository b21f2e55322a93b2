"""From what targets provide and use to findings. It starts at `survey`, then `check`."""
