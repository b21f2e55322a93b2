# A template: copy it to .github/workflows/, and replace OWNER/bzlyard and COMMIT. Make `test` the
# required check.
# Pull requests run what they affect. Pushes to main run what changed since the last green commit,
# or everything if the secret BZLYARD_HISTORY, a PostgreSQL URL, is not set.
name: Tests

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      base: ${{ steps.plan.outputs.base }}
      shards: ${{ steps.plan.outputs.shards }}
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          fetch-depth: 0 # The merge base must be in the clone.
          persist-credentials: false
      - id: plan
        uses: OWNER/bzlyard/ci/action@COMMIT
        with:
          step: plan
          shard-work: 30m
          max-shards: 16
          history: ${{ secrets.BZLYARD_HISTORY }}

  shard:
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: OWNER/bzlyard/ci/action@COMMIT
        with:
          step: shard
          shard: ${{ matrix.shard }}
          base: ${{ needs.plan.outputs.base }}
          history: ${{ secrets.BZLYARD_HISTORY }}

  test:
    needs: shard
    if: always() # GitHub takes a required check that was skipped for one that passed.
    runs-on: ubuntu-24.04
    steps:
      - uses: OWNER/bzlyard/ci/action@COMMIT
        with:
          step: merge
          history: ${{ secrets.BZLYARD_HISTORY }}
      # A job that is run again, and dies before its upload, leaves the earlier attempt's report.
      - if: needs.shard.result != 'success'
        run: echo "::error::A shard's job did not succeed." && exit 1
