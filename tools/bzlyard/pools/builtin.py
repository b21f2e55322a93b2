"""The policy of a workspace that has no `pools.yaml`."""

from bzlyard.pools.model import DEFAULT_POOL, Policy, Pool, RoutingRule, TagRequirement

BUILTIN = Policy(
    pools={
        DEFAULT_POOL: Pool(DEFAULT_POOL),
        "gpu": Pool("gpu", {"Pool": "gpu"}, gpus=1),
        "multi_gpu": Pool("multi_gpu", {"Pool": "multi_gpu"}, gpus=2, elastic=True),
    },
    rules=(
        RoutingRule("multi_gpu", "multi-gpu", min_gpus=2),
        RoutingRule("gpu", "single-gpu", min_gpus=1),
    ),
    # `gpu` is absent on purpose: it marks GPU code, which is often tested on a CPU.
    needs=(
        TagRequirement("multi_gpu", gpus=2),
        TagRequirement("requires-gpu*"),
        TagRequirement("requires-gpu-nvidia", vendor="nvidia"),
        TagRequirement("requires-gpu-amd", vendor="amd"),
        TagRequirement("requires-gpu-intel", vendor="intel"),
        TagRequirement("requires-gpu-sm*", vendor="nvidia"),
        TagRequirement("requires-gpu-sm*-only", architecture="sm*"),
        # Macros add these for the toolkit that is configured, even to another vendor's tests.
        TagRequirement("requires-gpu-cuda", vendor="nvidia", weak=True),
        TagRequirement("requires-gpu-rocm", vendor="amd", weak=True),
    ),
    inherited_tags=("gpu", "cuda-only", "rocm-only"),
)
