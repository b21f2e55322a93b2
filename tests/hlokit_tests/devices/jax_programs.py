"""Run as a script: exports JAX programs on eight host devices, with what XLA makes of them.

XLA fixes its count of devices when it starts, so this needs a process of its own.
"""

import os
import pickle
import sys

_QUICK = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def _programs(jax):
    import jax.numpy as jnp
    import numpy as np
    from jax import lax
    from jax.sharding import Mesh, NamedSharding
    from jax.sharding import PartitionSpec as P

    mesh = Mesh(np.array(jax.devices()).reshape(2, 4), ("a", "b"))
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 9, dims).astype(np.float32) for dims in ((16, 32), (32, 8)))

    def on(*axes):
        return NamedSharding(mesh, P(*axes))

    def mapped(function, inputs=None, outputs=None, **options):
        tiles = P("a", "b")
        specs = {"in_specs": inputs or tiles, "out_specs": outputs or tiles}
        return jax.shard_map(function, mesh=mesh, check_vma=False, **specs, **options)

    def collectives(v):
        results = [v + lax.axis_index("b"), v * lax.axis_index(("b", "a"))]
        for axis in ("a", "b", ("b", "a")):
            results += [lax.psum(v, axis), lax.pmax(v, axis), lax.pmin(v.astype(int), axis)]
            results += [lax.all_gather(v, axis, axis=d, tiled=True) for d in (0, 1)]
            results += [lax.psum_scatter(v, axis, scatter_dimension=d, tiled=True) for d in (0, 1)]
            results += [lax.all_to_all(v, axis, *d, tiled=True) for d in ((0, 0), (0, 1), (1, 0))]
            results += [lax.ppermute(v, axis, pairs) for pairs in ([(0, 1), (1, 0)], [(1, 0)])]
        return results

    def ring(v):
        def step(_, total):
            return lax.ppermute(total, "b", [(n, (n + 1) % 4) for n in range(4)]) * 2 + v

        return lax.fori_loop(0, 3, step, v)

    def loss(w, x):
        hidden = lax.with_sharding_constraint(x @ w, on("b", P.UNCONSTRAINED))
        return jax.nn.logsumexp(hidden / 100, axis=1).sum()

    def step(w, x):
        return jax.value_and_grad(loss)(w, x), lax.top_k(x, 3), x.argmax(1), jnp.cumsum(x, 0)

    def nested(v):
        inner = jax.shard_map(
            lambda u: lax.psum(u, "a") + lax.pmax(u, "b"),
            in_specs=P(None, "b"),
            out_specs=P(None, "b"),
            axis_names={"b"},
            check_vma=False,
        )
        return inner(v * 2)

    def several(x, w):
        product = mapped(lambda x, w: lax.psum(x @ w, "b"), (P("a", "b"), P("b")), P("a"))
        return jnp.abs(product(x + 1, w)).sum(0), mapped(ring)(x)

    sharded = {"in_shardings": (on(("b", "a")), on("a", "b"))}
    return {
        "collectives": (jax.jit(mapped(collectives), in_shardings=on("a", "b")), [x]),
        "shard_maps": (jax.jit(several), [x, w]),
        "nested": (jax.jit(mapped(nested, P("a"), P("a"), axis_names={"a"})), [x]),
        "training_step": (jax.jit(step, **sharded), [w, x]),
        "pmap": (jax.pmap(lambda v: v - lax.pmean(v, "i"), "i"), [x[:8]]),
    }


def main(path):
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    import numpy as np

    import hlokit

    found = {}
    for name, (function, inputs) in _programs(jax).items():
        lowered = function.lower(*inputs)
        compiled = lowered.compile(_QUICK)
        results = jax.tree.leaves(compiled(*inputs))
        found[name] = {
            "inputs": inputs,
            "expected": [np.asarray(result) for result in results],
            "shards": [
                np.stack([s.data for s in sorted(x.addressable_shards, key=lambda s: s.device.id)])
                for x in results
            ],
            "shardy": lowered.as_text(dialect="hlo"),
            "compiled": compiled.as_text(),
            "jit": jax.tree.leaves(hlokit.jit(function)(*inputs)),
        }
    jax.config.update("jax_use_shardy_partitioner", False)
    for name, (function, inputs) in _programs(jax).items():
        found[name]["gspmd"] = function.lower(*inputs).as_text(dialect="hlo")
    with open(path, "wb") as file:
        pickle.dump(found, file)


if __name__ == "__main__":
    main(sys.argv[1])
