"""Turning off every cache in the modules that are loaded, and noticing any that stays on.

Those of `functools` and of `state.interning` are found wherever they are. One that is written by hand is
noticed if a module or a closure keeps it, and must then be added here. One that an object keeps must be added
unprompted.
"""

import functools
import gc
import sys
from contextlib import contextmanager
from types import FunctionType

import pytest

from slotwise.openstack.placement.candidates.compiled_query import CompiledQuery
from slotwise.server.report_digests import ReportDigests
from slotwise.state import interning
from slotwise.state.index.host_index import HostIndex
from slotwise.state.interning import InternTable
from slotwise.state.occupancy import DeviceOccupancy
from slotwise.state.what_ifs import WhatIfs
from slotwise.state.workload_histogram import WorkloadHistogram
from slotwise.views.assignments import GangAssignments, assignments_of

_LruCache = type(functools.cache(print))


def caches_in_use():
    """The names of those of `functools` that were hit, and of those that are filled on an occupancy."""
    names = {
        f"{module.__name__.rpartition('.')[2]}.{name}"
        for module, name, value in _globals()
        if isinstance(value, _LruCache) and value.cache_info().hits
    }
    for occupancy in (thing for thing in gc.get_objects() if type(thing) is DeviceOccupancy):
        for compute, _ in occupancy.derived_answers:
            names.add(f"{compute.__module__.rpartition('.')[2]}.{compute.__name__}")
    return names


@contextmanager
def caches_off():
    with pytest.MonkeyPatch.context() as patch:
        for cache in _lru_caches():
            cache.cache_clear()
        for module, name, value in _globals():
            _turn_off(patch, module, name, value)
        patch.setattr(InternTable, "__call__", lambda table, *values: table.construct(*values))
        patch.setattr(interning, "_store", lambda *_: None)
        patch.setattr(ReportDigests, "remember", lambda *_: None)
        patch.setattr(GangAssignments, "of", staticmethod(assignments_of))
        patch.setattr(CompiledQuery, "sees_only_amounts", False)
        patch.setattr(WhatIfs, "suppose", _after_forgetting(WhatIfs.suppose, _last=dict))
        patch.setattr(HostIndex, "in_order", _after_forgetting(HostIndex.in_order, _name_order=_nothing))
        patch.setattr(
            HostIndex, "forecast", property(_after_forgetting(HostIndex.forecast.fget, _forecast=_nothing))
        )
        patch.setattr(
            WorkloadHistogram,
            "rounded",
            property(_after_forgetting(WorkloadHistogram.rounded.fget, _rounded=_nothing)),
        )
        before = _sizes()
        yield
        still_on = [cache.__wrapped__ for cache in _lru_caches() if cache.cache_info().currsize]
        still_on += (name for name, size in _sizes().items() if size != before.get(name, 0))
        assert not still_on, f"These remember something. Turn them off in {__name__}: {still_on}"


def _turn_off(patch, owner, name, value):
    if isinstance(value, _LruCache):
        patch.setattr(owner, name, value.__wrapped__)
    elif value is functools.cache or value is functools.lru_cache:  # Some are made for each object.
        patch.setattr(owner, name, _no_cache)
    elif isinstance(value, functools.cached_property):
        patch.setattr(owner, name, property(value.func))


def _no_cache(function=None, **_):
    return function if callable(function) else _no_cache


def _nothing():
    return None


def _after_forgetting(method, **blanks):
    def forgetful(self, *args, **more):
        for name, blank in blanks.items():
            assert hasattr(self, name), f"{type(self).__name__} no longer keeps its cache in {name}."
            setattr(self, name, blank())
        return method(self, *args, **more)

    return forgetful


def _globals():
    """The owner, name and value of all that the product's modules and classes keep."""
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "slotwise"]
    classes = [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module.__name__
    ]
    return [(owner, *item) for owner in (*modules, *classes) for item in vars(owner).items()]


def _lru_caches():
    found = (thing for thing in gc.get_objects() if type(thing) is _LruCache)
    return [cache for cache in found if (cache.__module__ or "").partition(".")[0] == "slotwise"]


def _closure(function):
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    return dict(zip(function.__code__.co_freevars, cells, strict=True))


def _sizes():
    """Of every container in which a module, a class or a closure could keep answers."""
    sizes = {}
    for owner, name, value in _globals():
        parts = _closure(value).values() if isinstance(value, FunctionType) else [value]
        if not name.startswith("__"):
            sizes[f"{owner.__name__}.{name}"] = sum(
                len(part) for part in parts if isinstance(part, dict | list | set)
            )
    return sizes
