import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching
from numba.core.runtime import rtsys

import fastsgd
from fastsgd.core.jit import BARE_FLAGS, imported_modules

PACKAGE = Path(fastsgd.__file__).parent
RUN = "from fastsgd.outer import answer; print(answer(1))"


@pytest.fixture
def copy(tmp_path):
    """A package of the real cache, and a kernel whose helper lies two imports away."""
    package = tmp_path / "fastsgd"
    (package / "core").mkdir(parents=True)
    shutil.copy(PACKAGE / "core/jit.py", package / "core")
    (package / "__init__.py").touch()
    (package / "inner.py").write_text(
        "from fastsgd.core.jit import inline\n@inline\ndef step(x): return x + 1\n"
    )
    (package / "middle.py").write_text("from fastsgd.inner import (\n    step,\n)\n")
    (package / "outer.py").write_text(
        "from fastsgd import middle\nfrom fastsgd.core.jit import kernel\n"
        "@kernel\ndef answer(x): return middle.step(x)\n"
    )
    return package


def run(package, code=RUN, **variables):
    """What the code printed, and whether it compiled."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    done = subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=package.parent,
        env={**inherited, **variables},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), "compiling" in done.stderr


def test_an_edit_to_an_imported_source_is_never_stale_even_if_made_during_a_run(copy):
    edit = (
        "import pathlib; p = pathlib.Path('fastsgd/inner.py'); p.write_text(p.read_text().replace('1', '5'))"
    )
    assert run(copy, f"import fastsgd.outer; {edit}; {RUN}") == ("2", True)
    assert run(copy) == ("6", True)
    assert run(copy) == ("6", False)
    assert len(list(copy.rglob("*.nbc"))) == 1


@pytest.mark.parametrize("threshold", [0, 123])
def test_the_garbage_collector_is_left_as_it_was_even_if_compiling_fails(copy, threshold):
    code = f"""
import contextlib, gc, numba
from fastsgd.outer import answer
gc.set_threshold({threshold}, 4)
before = gc.get_threshold()
with contextlib.suppress(numba.TypingError):
    answer("text")
print(answer(1), gc.get_threshold() == before)
"""
    assert run(copy, code) == ("2 True", True)


def test_a_truncated_entry_is_compiled_again(copy):
    run(copy)
    [entry] = copy.rglob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:100])
    assert [run(copy), run(copy)] == [("2", True), ("2", False)]


def test_kernels_run_where_no_cache_folder_can_be_written(copy):
    blocked = copy / "__pycache__"
    blocked.touch()  # A file in the folder's place stops root too.
    assert run(copy, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))[0] == "2"
    assert not list(copy.parent.rglob("*.nbc"))


def test_the_training_kernel_is_keyed_on_every_loss_and_optimizer():
    rules = {
        f"fastsgd.solve.optimizers.{path.stem}" for path in (PACKAGE / "solve/optimizers").glob("[a-z]*.py")
    }
    shared, own = {"fastsgd.core.losses", "fastsgd.core.simd.vector"}, {"fastsgd.solve.optimizers.whitened"}
    assert shared | rules - own <= imported_modules("fastsgd.solve.kernels.learn")
    assert shared | own <= imported_modules("fastsgd.solve.kernels.whitened")


def test_a_second_process_compiles_nothing_and_loads_no_heavy_library():
    code = """
import sys, numpy as np, fastsgd
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    data = fastsgd.Dataset(np.arange(40, dtype=np.float32)[:, None], np.arange(40) > 9)
    fastsgd.train(data).evaluate(data)
print(len(compiled.buffer), *{"scipy.linalg", "pandas", "sklearn"} & set(sys.modules))
"""
    run(PACKAGE, code)
    assert run(PACKAGE, code) == ("0", False)


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (caching.FunctionCache, "load_overload", ["sig", "target_context"]),
        (caching.FunctionCache, "_load_overload", ["sig", "target_context"]),
        (caching.FunctionCache, "save_overload", ["sig", "data"]),
        (caching.IndexDataCacheFile, "load", ["key"]),
        (caching.IndexDataCacheFile, "save", ["key", "data"]),
        (caching.IndexDataCacheFile, "flush", []),
        (type(rtsys), "initialize", ["ctx"]),
    ],
)
def test_numba_still_has_the_private_methods_that_the_cache_builds_on(owner, name, parameters):
    changed = f"Numba {numba.__version__} changed {owner.__name__}.{name}: update fastsgd/core/jit.py"
    assert hasattr(owner, name), changed
    assert list(inspect.signature(getattr(owner, name)).parameters)[1:] == parameters, changed


def test_numba_still_keeps_its_cache_in_the_attributes_that_are_replaced():
    cache = getattr(numba.njit(cache=True)(run), "_cache", None)
    changed = f"Numba {numba.__version__} keeps its cache elsewhere: update fastsgd/core/jit.py"
    assert isinstance(cache, caching.FunctionCache), changed
    assert isinstance(getattr(cache, "_cache_file", None), caching.IndexDataCacheFile), changed


def test_numba_still_compiles_bare_kernels_without_its_runtime():
    with pytest.raises(numba.NumbaError, match="NRT"):
        numba.njit(**BARE_FLAGS)(lambda size: np.empty(size).size)(1)
