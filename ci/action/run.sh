#!/usr/bin/env bash
# The main step of action.yml.
set -euo pipefail

report=$(mktemp -d "$RUNNER_TEMP/bzlyard-report.XXXXXX")
echo "report=$report" >>"$GITHUB_OUTPUT"

if [[ -n ${INPUT_HISTORY:-} ]]; then export BZLYARD_HISTORY=$INPUT_HISTORY; fi
step=${INPUT_STEP:-ci}
downloads=$RUNNER_TEMP/bzlyard-downloads/${INPUT_ARTIFACT:-}

bzlyard=("$BZLYARD" -C "${INPUT_DIRECTORY:-.}")
options=("--report=$report")
if [[ -n ${INPUT_BASE:-} ]]; then
  options+=("--base=$INPUT_BASE")
elif [[ -n ${INPUT_HISTORY:-} && $step != shard ]]; then
  options+=(--since-green)
  if [[ $step == plan ]]; then echo >"$report/post-submit"; fi
fi
if [[ -n ${INPUT_JOB:-} ]]; then options+=("--job=$INPUT_JOB"); fi
while IFS=$' \t\r' read -r argument; do
  if [[ -n $argument ]]; then options+=("$argument"); fi
done <<<"${INPUT_ARGUMENTS:-}"
unset INPUT_HISTORY # Bazel would repeat it in its build events.

case $step in
  ci)
    command=("${bzlyard[@]}" ci --github "${options[@]}")
    ;;
  plan)
    echo "suffix=-plan" >>"$GITHUB_OUTPUT"
    # Only the shards give a verdict. Whatever is wrong here, they meet it too.
    "${bzlyard[@]}" ci --dry-run "${options[@]}" >/dev/null || true
    "${bzlyard[@]}" history times ${INPUT_JOB:+"--job=$INPUT_JOB"} "--output=$report/times.json" ||
      echo '{"version": 1, "times": {}}' >"$report/times.json"
    "$BZLYARD" shards plan "$report" "--times=$report/times.json" \
      "--work=$INPUT_SHARD_WORK" "--max=$INPUT_MAX_SHARDS" | tee -a "$GITHUB_OUTPUT"
    exit
    ;;
  shard)
    echo "suffix=-shard-${INPUT_SHARD//[^0-9]/-}" >>"$GITHUB_OUTPUT"
    command=("${bzlyard[@]}" ci "--shard=$INPUT_SHARD")
    if [[ -e $downloads/plan/post-submit ]]; then command+=(--post-submit); fi
    command+=("--times=$downloads/plan/times.json" "${options[@]}")
    ;;
  merge)
    # It needs no checkout, but annotations need the workspace's folder.
    mkdir -p "${INPUT_DIRECTORY:-.}"
    command=("${bzlyard[@]}" shards merge --github "--report=$report" "$downloads/shards")
    ;;
  *)
    echo "the input step must be ci, plan, shard or merge" >&2
    exit 2
    ;;
esac

# A cancelled job signals only this shell, which must pass that on for Bazel to stop.
"${command[@]}" &
child=$!
trap 'kill -TERM "$child" 2>/dev/null || true' INT TERM
while true; do
  code=0
  wait "$child" || code=$?
  kill -0 "$child" 2>/dev/null || break
done
echo "exit-code=$code" >>"$GITHUB_OUTPUT"
exit "$code"
