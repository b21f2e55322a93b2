"""What lies behind a pin: downloads, archives, git remotes and Bazel registries."""
