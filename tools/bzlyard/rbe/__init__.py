"""A local remote-execution cluster: BuildGrid on PostgreSQL, with workers for each pool.

It starts at `cluster.up`:

1. `settings` turns the pool policy into BuildGrid's configuration.
2. `install` brings BuildGrid and PostgreSQL into the cache, and `database` prepares the server.
3. `daemon.supervisor` starts the services and the workers, and outlives the command.

Later commands find the cluster through the files of `daemon.state`. `scheduler_tables` reads what
ran where, `remote` gives `ci --remote` its flags, and `extra_worker` joins from another machine.
"""
