name: bzlyard ci
description: Runs the checks and the Bazel tests that a change affects, each on its pool.

inputs:
  base:
    description: The revision to compare against. Empty runs every test.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
  job:
    description: A job of ci/jobs.yaml.
    default: ""
  directory:
    description: The Bazel workspace, relative to the checkout.
    default: .
  arguments:
    description: More arguments for `bzlyard ci`, one a line.
    default: ""
  fetch:
    description: >-
      Whether to run `bzlyard fetch` first, and keep its copies in GitHub's cache. With them the
      lint sees into dependencies such as Abseil.
    default: "true"
  artifact:
    description: The name of the uploaded report, which must be unique in a run. Empty uploads none.
    default: bzlyard-report
  python:
    description: Python 3.11 or newer.
    default: python3
  history:
    description: A PostgreSQL URL. With it and no base, the last green commit is the base.
    default: ""
  step:
    description: "`ci` for a whole job on one runner; or `plan`, `shard` and `merge`, a job each."
    default: ci
  shard:
    description: For `shard`, an item of the plan's output `shards`, such as 2/8.
    default: ""
  shard-work:
    description: For `plan`, the sum of test times that a shard should get.
    default: 30m
  max-shards:
    description: For `plan`, the most shards to start.
    default: "16"

outputs:
  exit-code:
    description: 0 clean, 1 tests failed, 2 could not run, 3 findings.
    value: ${{ steps.ci.outputs.exit-code }}
  report:
    description: The folder with report.json, report.html, junit.xml and summary.md.
    value: ${{ steps.ci.outputs.report }}
  shards:
    description: From `plan`, a JSON list for the matrix.
    value: ${{ steps.ci.outputs.shards }}
  base:
    description: From `plan`, the base that every shard must be given.
    value: ${{ steps.ci.outputs.base }}

runs:
  using: composite
  steps:
    # -I: the checkout is the working directory, and must not supply `venv` or `pip`.
    - name: Install bzlyard
      id: install
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/bzlyard"
        "$RUNNER_TEMP/bzlyard/bin/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH/../..[postgres]"
        echo "cache=${BZLYARD_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/bzlyard}" >>"$GITHUB_OUTPUT"

    - name: Restore fetched repositories
      id: copies
      if: inputs.fetch == 'true' && inputs.step != 'merge'
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.install.outputs.cache }}/repositories-*
        key: bzlyard-fetch-${{ hashFiles('**/*MODULE.bazel', '**/MODULE.bazel.lock', '**/WORKSPACE*', '**/*.bzl', '**/*.BUILD', '**/*.patch') }}
        restore-keys: bzlyard-fetch-

    # What cannot be fetched stays absent. The lint then says less, and Bazel's verdict is the same.
    - name: Fetch pinned repositories
      id: fetch
      if: inputs.fetch == 'true' && inputs.step != 'merge'
      shell: bash
      env:
        BZLYARD: ${{ runner.temp }}/bzlyard/bin/bzlyard
        INPUT_DIRECTORY: ${{ inputs.directory }}
        INPUT_JOB: ${{ inputs.job }}
      run: |
        "$BZLYARD" -C "${INPUT_DIRECTORY:-.}" fetch ${INPUT_JOB:+"--job=$INPUT_JOB"} ||
          echo "::warning title=bzlyard fetch::Some repositories could not be fetched; the log says why."

    # Before any test runs, so that the checkout's code cannot alter what is saved.
    - name: Save fetched repositories
      if: inputs.fetch == 'true' && inputs.step != 'merge' && steps.copies.outputs.cache-hit != 'true'
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.install.outputs.cache }}/repositories-*
        key: ${{ steps.copies.outputs.cache-primary-key }}

    - name: Download the plan
      if: inputs.step == 'shard'
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        name: ${{ inputs.artifact }}-plan
        path: ${{ runner.temp }}/bzlyard-downloads/${{ inputs.artifact }}/plan

    - name: Download the shards' reports
      if: inputs.step == 'merge'
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ inputs.artifact }}-shard-*
        path: ${{ runner.temp }}/bzlyard-downloads/${{ inputs.artifact }}/shards

    # Inputs reach the shell only as variables, so that none is ever read as code.
    - name: Run bzlyard ci
      id: ci
      shell: bash
      env:
        BZLYARD: ${{ runner.temp }}/bzlyard/bin/bzlyard
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_ARTIFACT: ${{ inputs.artifact }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_DIRECTORY: ${{ inputs.directory }}
        INPUT_HISTORY: ${{ inputs.history }}
        INPUT_JOB: ${{ inputs.job }}
        INPUT_MAX_SHARDS: ${{ inputs.max-shards }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_SHARD_WORK: ${{ inputs.shard-work }}
        INPUT_STEP: ${{ inputs.step }}
      run: exec bash "$GITHUB_ACTION_PATH/run.sh"

    - name: Upload the report
      if: always() && inputs.artifact != '' && steps.ci.outputs.report != ''
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.artifact }}${{ steps.ci.outputs.suffix }}
        path: ${{ steps.ci.outputs.report }}
        # A job that is run again replaces its earlier report.
        overwrite: ${{ inputs.step != 'ci' }}
