#!/usr/bin/env bash
# The steps of buildkite.yml. `plan` adds the other two to the build: the shards, and their merge.
# The default branch and tags run what changed since the last green commit. Pull requests and other
# branches run what they affect.
set -euo pipefail

ci=(bzlyard ci) # Add --job=NAME and the like here. Bazel's --config goes in the job.
size=(--work=30m --max=16)

# Outside the checkout, where these files would count as part of the change.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
upload() { (cd "$work" && buildkite-agent artifact upload "$1"); }

# Add your release branches here.
is_post_submit() {
  [[ ${BUILDKITE_PULL_REQUEST:-false} == false ]] &&
    [[ $BUILDKITE_BRANCH == "$BUILDKITE_PIPELINE_DEFAULT_BRANCH" || -n ${BUILDKITE_TAG:-} ]]
}

plan() {
  local base=--since-green count
  if ! is_post_submit; then
    local branch=${BUILDKITE_PULL_REQUEST_BASE_BRANCH:-$BUILDKITE_PIPELINE_DEFAULT_BRANCH}
    git fetch --quiet origin "+refs/heads/$branch:refs/remotes/origin/$branch"
    base=--base=refs/remotes/origin/$branch
  fi
  mkdir "$work/plan"
  bzlyard history times --output="$work/plan/times.json" ||
    echo '{"version": 1, "times": {}}' >"$work/plan/times.json"
  # Only the shards give a verdict. Whatever is wrong here, they meet it too.
  "${ci[@]}" "$base" --dry-run --report="$work/dry-run" >/dev/null || true
  bzlyard shards plan "$work/dry-run" --times="$work/plan/times.json" "${size[@]}" |
    tee "$work/plan/values"
  upload 'plan/*'
  count=$(sed -n 's/^count=//p' "$work/plan/values")
  buildkite-agent pipeline upload <<STEPS
steps:
  - label: Tests %N/%t
    key: bzlyard-shards
    command: bash .buildkite/bzlyard.sh shard
    parallelism: $count
  - label: Verdict
    command: bash .buildkite/bzlyard.sh merge
    depends_on: bzlyard-shards
    allow_dependency_failure: true
STEPS
}

shard() {
  local index=$((${BUILDKITE_PARALLEL_JOB:-0} + 1)) code=0 base count
  buildkite-agent artifact download 'plan/*' "$work"
  base=$(sed -n 's/^base=//p' "$work/plan/values")
  count=$(sed -n 's/^count=//p' "$work/plan/values")
  local options=(--shard="$index/$count" --times="$work/plan/times.json")
  if [[ -n $base ]]; then options+=("--base=$base"); fi
  if is_post_submit; then options+=(--post-submit); fi
  "${ci[@]}" "${options[@]}" --report="$work/shards/$index" || code=$?
  upload "shards/$index/report.json"
  return "$code"
}

merge() {
  local code=0 style=success
  buildkite-agent artifact download 'shards/*/report.json' "$work"
  bzlyard shards merge "$work/shards" --report="$work/report" || code=$?
  upload 'report/*'
  ((code == 0)) || style=error
  buildkite-agent annotate --context=bzlyard --style="$style" <"$work/report/summary.md"
  return "$code"
}

case ${1:-} in
  plan | shard | merge) "$1" ;;
  *) echo "usage: $0 plan|shard|merge" >&2 && exit 2 ;;
esac
