# The jobs of `bzlyard ci --job NAME`. docs/ci.md describes the keys.
version: 1
jobs:
  default:
    description: Every test that this machine can run
    require_all: false

  cpu:
    description: The tests that need no GPU
    pools: [default]

  workspace:
    description: The same, with external repositories from WORKSPACE
    extends: cpu
    configs: [workspace]

  gpu:
    description: The tests that need one GPU; fails where there is none
    pools: [gpu]
    require_all: true
