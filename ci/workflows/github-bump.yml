# A template: copy it to .github/workflows/, and replace OWNER/bzlyard and COMMIT.
# It follows .github/dependabot.yml if there is one, and opens a pull request for each bump that
# passes its tests.
#
# On GitHub's default settings a job's own token may not open pull requests. Either store a token
# of your own as the secret BUMP_TOKEN, or turn on Settings > Actions > General > "Allow GitHub
# Actions to create and approve pull requests".
name: Bump dependencies

on:
  schedule:
    - cron: "41 4 * * 1-5"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

concurrency:
  group: ${{ github.workflow }}

jobs:
  bump:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          submodules: recursive
          persist-credentials: false # The tests run the new dependencies' code.
      - name: Install bzlyard
        run: |
          python3 -I -m venv "$RUNNER_TEMP/bzlyard"
          "$RUNNER_TEMP/bzlyard/bin/python" -I -m pip install --quiet \
            "git+$GITHUB_SERVER_URL/OWNER/bzlyard@COMMIT"
      # Add --job NAME to test as a job of ci/jobs.yaml does.
      - name: Bump
        env:
          # A pull request that the job's own token opens starts no checks.
          GITHUB_TOKEN: ${{ secrets.BUMP_TOKEN || github.token }}
        run: |
          "$RUNNER_TEMP/bzlyard/bin/bzlyard" bump --pull-request
