"""What a workspace takes from outside: its pins, their faults, and how to edit them.

Start at `listing.list_pins`, which turns the evaluated declarations into `model.Pin`s with the help
of `kinds`. `check` finds their faults, and `editing.Draft` changes them where they are defined.
`upstream` fetches what lies behind a pin, `patches` judges its patches, and `pylocks` does all of
this for Python requirement files.
"""
