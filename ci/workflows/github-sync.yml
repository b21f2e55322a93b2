# A template for a fork: copy it to .github/workflows/, and replace OWNER/bzlyard and COMMIT.
# It follows .github/pull.yml; with none, it merges the parent's branch of the same name.
#
# On GitHub's default settings a job's own token may not open pull requests. Either store a token
# of your own as the secret SYNC_TOKEN, or turn on Settings > Actions > General > "Allow GitHub
# Actions to create and approve pull requests". In a fork, also enable this workflow.
name: Sync with upstream

on:
  schedule:
    - cron: "17 */6 * * *"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write
  checks: read
  statuses: read

concurrency:
  group: ${{ github.workflow }}

jobs:
  sync:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          fetch-depth: 0 # The merge base must be in the clone.
          submodules: recursive
          persist-credentials: false
      - name: Install bzlyard
        run: |
          python3 -I -m venv "$RUNNER_TEMP/bzlyard"
          "$RUNNER_TEMP/bzlyard/bin/python" -I -m pip install --quiet \
            "git+$GITHUB_SERVER_URL/OWNER/bzlyard@COMMIT"
      # A sync is merged once the affected tests pass here. With SYNC_TOKEN you may drop --test:
      # the pull request's checks then decide, in the next run. Add --tags to copy tags.
      - name: Sync
        shell: bash
        env:
          # The job's own token cannot push changes to workflows, and its pushes start no checks.
          GITHUB_TOKEN: ${{ secrets.SYNC_TOKEN || github.token }}
        run: |
          "$RUNNER_TEMP/bzlyard/bin/bzlyard" sync --push --pull-request --test --format markdown |
            tee -a "$GITHUB_STEP_SUMMARY"
