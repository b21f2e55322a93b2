import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlokit
from hlokit.frontends import jit


def test_takes_and_returns_pytrees():
    @hlokit.jit
    def step(parameters, unused, *, rate):
        """A step."""
        return {"w": parameters["w"] - rate, "rest": [None, parameters["b"].sum()]}

    result = step({"w": np.ones(2), "b": jnp.arange(4)}, np.zeros(9), rate=0.25)
    assert (result["w"].tolist(), result["w"].dtype) == ([0.75, 0.75], np.float32)
    assert result["rest"] == [None, 6]
    assert (step.__name__, step.__doc__) == ("step", "A step.")


def test_static_arguments_by_position_or_name():
    repeat = hlokit.jit(static_argnames="count")(lambda count, x: jnp.tile(x, count))
    assert repeat(2, np.arange(2)).tolist() == [0, 1, 0, 1]
    assert repeat(x=np.arange(1), count=3).tolist() == [0, 0, 0]


def test_compiles_once_for_each_signature(monkeypatch):
    loaded = []
    monkeypatch.setattr(jit, "load", lambda m, **options: loaded.append(m) or hlokit.load(m))
    double = hlokit.jit(lambda x: x * 2)
    assert [double(np.full(n, v)).sum() for n, v in [(2, 1.0), (2, 3.0), (3, 1.0)]] == [4, 12, 6]
    assert len(loaded) == 2


def test_keeps_large_closed_over_constants():
    table = np.random.default_rng(0).standard_normal((40, 50)).astype(np.float32)
    on_device = jnp.asarray(table)
    np.testing.assert_array_equal(hlokit.jit(lambda x: x * table + on_device)(1.0), 2 * table)


def test_random_keys_go_in_and_out():
    def draw(key):
        return jax.random.split(key), jax.random.bits(key, (3,))

    (keys, bits), (wanted_keys, wanted_bits) = (
        f(jax.random.key(1)) for f in (hlokit.jit(draw), draw)
    )
    assert (keys == wanted_keys).all()
    np.testing.assert_array_equal(bits, wanted_bits)


def test_reducers_with_loops_branches_and_arrays_inside():
    # XLA's CPU back end cannot compile these, so NumPy is the oracle.
    x = 6 * np.random.default_rng(0).integers(1, 9, (3, 70), np.int32)

    def larger(a, b):
        return lax.cond(a > b, lambda: a, lambda: b)

    reducers = (jnp.gcd, larger, lambda a, b: jnp.stack([a, b]).sum())
    results = hlokit.jit(lambda x: [lax.reduce(x, 0, f, (1,)) for f in reducers])(x)
    np.testing.assert_array_equal(results, [np.gcd.reduce(x, 1), x.max(1), x.sum(1)])


def test_runs_on_several_threads_at_once():
    function = hlokit.jit(lambda x: (jnp.abs(x) + 1).sum())
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        sums = pool.map(function, [np.full(300_000, -n) for n in range(12)])
    assert list(sums) == [300_000 * (n + 1) for n in range(12)]


def test_explains_what_it_cannot_do():
    with pytest.raises(hlokit.HloError, match="apply it last"):
        jax.grad(hlokit.jit(jnp.sin))(1.0)
    with pytest.raises(hlokit.HloError, match=r"custom call '.*callback' is not supported"):
        hlokit.jit(lambda x: jax.pure_callback(np.sin, x, x))(np.ones(2))
    with pytest.raises(hlokit.HloError, match="unknown back end 'tpu'"):
        hlokit.jit(jnp.sin, backend="tpu")(1.0)


def test_pmap_on_one_device():
    f = jax.pmap(lambda x: jax.lax.psum(x, "i") + 1, "i")
    np.testing.assert_array_equal(
        hlokit.jit(f)(np.float32([[1, 2]])), np.float32([[2, 3]]), strict=True
    )
