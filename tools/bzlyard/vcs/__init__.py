"""Everything that runs git.

`git` runs one command. `changes` lists what differs from a commit. `scratch` gives a second
checkout to try things in, and `transaction` is the only way in which the user's own is changed.
For the bots, `commits` reads history, refs and conflicts, and `remote` fetches and pushes.
"""
