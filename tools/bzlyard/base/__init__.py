"""What every part needs: errors, findings, files, the cache, processes, secrets, settings."""
