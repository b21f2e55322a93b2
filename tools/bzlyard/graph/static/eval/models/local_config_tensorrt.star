"""What `tensorrt_configure` writes, for the machine that the profile describes."""

def if_tensorrt(if_true, if_false = []):
    return if_true if setting("tensorrt") else if_false

if_tensorrt_exec = if_tensorrt
