"""Shortcuts for small networks on the CPU. Each gives the results of the plain way, to rounding."""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController


def is_enabled() -> bool:
    """Setting ``SB3_DERL_PLAIN=1`` turns them all off."""
    return os.environ.get("SB3_DERL_PLAIN") != "1"


@cache
def _numpys_blas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")


def one_blas_thread() -> AbstractContextManager:
    """NumPy's threads ignore ``torch.set_num_threads``. On a busy machine they slow small products many times over."""
    blas = _numpys_blas()
    has_several = any(library.num_threads > 1 for library in blas.lib_controllers)
    return blas.limit(limits=1) if has_several else nullcontext()
