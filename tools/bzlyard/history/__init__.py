"""The results of earlier runs, and what they say about tests. It starts at `store.Store`.

1. `address` decides which database to use: a SQLite file of the user's, or a team's PostgreSQL.
2. `store` connects to it, and brings the tables of `schema` up to date.
3. `runs` turns a report into `model.Run`s; `recording` adds them, and expires old ones.
4. `flakiness`, `durations` and `lookups` answer questions; `overview` gathers the answers, and
   `page` draws them.

`quarantine` is the repository's list of tests whose failures do not count. It needs no database.

SQLAlchemy is slow to import. `address`, `model`, `runs` and `quarantine` do without it; import the
other modules where they are used.
"""
