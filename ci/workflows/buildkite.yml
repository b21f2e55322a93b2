# A template for .buildkite/pipeline.yml. Copy buildkite.sh to .buildkite/bzlyard.sh too.
# Agents need git, Bazel and bzlyard on PATH. To share a history, set BZLYARD_HISTORY on them.
steps:
  - label: Plan
    command: bash .buildkite/bzlyard.sh plan
