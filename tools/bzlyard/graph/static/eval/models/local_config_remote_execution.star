"""What `remote_execution_configure` writes, for the machine that the profile describes."""

def gpu_test_tags():
    return list(setting("gpu_test_tags"))
