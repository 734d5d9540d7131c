"""What ``runtime/numba_internals.py`` assumes. If Numba changes, these fail first and by name."""

import inspect
import platform
import re
import tomllib
from pathlib import Path

import numba
import pytest
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from packaging.requirements import Requirement
from packaging.version import Version

from knn_numba.runtime import numba_internals as internals

ROOT = Path(__file__).parents[2]


def numba_requirement():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return next(each for each in project["dependencies"] if Requirement(each).name == "numba")


def test_no_minor_version_later_than_the_one_under_test_is_admitted():
    tested = Version(numba.__version__)
    specifiers = Requirement(numba_requirement()).specifier
    caps = [Version(each.version) for each in specifiers if each.operator == "<"]
    assert caps, "The requirement on Numba needs a cap."
    assert min(caps) <= Version(f"{tested.major}.{tested.minor + 1}")


@pytest.mark.skipif(not (ROOT / ".ci").is_dir(), reason="the sdist has no .ci folder")
@pytest.mark.parametrize("script", ["run", "arm"])
def test_scripts_that_install_numba_themselves_state_the_same_requirement(script):
    stated = re.findall(r'"(numba[<>=~][^"]*)"', (ROOT / ".ci" / script).read_text("utf-8"))
    assert set(stated) == {numba_requirement()}


def test_options_still_turn_reference_counts_off():
    compiled = numba.njit("int64(int64)", **internals.NO_REFERENCE_COUNTS)(double)
    assert not compiled.overloads[compiled.signatures[0]].target_context.enable_nrt


def double(x):
    return 2 * x


def test_a_dispatcher_still_loads_and_saves_through_our_files():
    class Files(dict):
        load, save = dict.get, dict.setdefault

    assert hasattr(FunctionCache, "_load_overload")
    files = Files()
    for n_hits in (0, 1):
        internals.cache_in(compiled := numba.njit(double), lambda folder: files)
        assert compiled(2) == 4
        assert (len(files), sum(compiled.stats.cache_hits.values())) == (1, n_hits)


def test_compiling_still_holds_the_lock_that_a_fork_waits_for():
    held = []

    @numba.extending.overload(double)
    def typed(x):
        held.append(global_compiler_lock.is_locked())
        return double

    assert numba.njit(lambda: double(1))() == 2
    assert held == [True] * len(held) != []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names a feature of x86")
def test_features_are_still_listed():
    assert "sse2" in internals.target_features()


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("do_boundscheck", "context builder ind dimlen"),
        ("get_item_pointer", "context builder aryty ary inds"),
        ("get_or_insert_function", "module fnty name"),
        ("unpack_tuple", "builder tup"),
    ],
)
def test_code_generation_helpers_still_take_what_we_pass(name, parameters):
    assert " ".join(inspect.signature(getattr(cgutils, name)).parameters).startswith(parameters)


def test_a_kernel_still_meets_our_compiler_before_any_work(monkeypatch):
    monkeypatch.setattr(internals, "before_compiling", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        numba.njit(pipeline_class=internals.KernelCompiler)(double)(1)


def test_a_helper_still_runs_without_machine_code_of_its_own():
    helper = numba.njit(pipeline_class=internals.HelperCompiler, no_cpython_wrapper=True)(double)
    assert numba.njit(lambda: helper(2))() == 4
    (compiled,) = helper.overloads.values()
    assert compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name) == 0
