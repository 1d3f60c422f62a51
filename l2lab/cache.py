"""The disk cache of results, addressed by content. It is a `joblib.Memory` store with keys from `fingerprint`."""

import hashlib
import os
import pickle
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from l2lab.fingerprint import UnhashableCallError, hash_call

MAX_CACHE_BYTES = 10**9  # beyond this, the entries that were read least recently are deleted
EVICTION_INTERVAL_BYTES = (
    5 * 10**7
)  # the size is checked at a process's first write, and then at this interval

_bytes_until_eviction: Counter[Path] = Counter()


def get_cache_directory() -> Path | None:
    """Return L2LAB_CACHE, which `make figures` and `make lab` set. Without it nothing is cached by default."""
    return Path(directory).absolute() if (directory := os.environ.get("L2LAB_CACHE")) else None


def load_or_compute[T](directory: Path | None, call: object, compute: Callable[[], T]) -> T:
    """Return the result stored for `call` in `directory`. If it is missing or damaged, store that of `compute`."""
    if directory is None:
        return compute()
    try:
        key = hash_call(call)
    except UnhashableCallError:
        return compute()
    from joblib import Memory  # deferred, since a run without a cache does not need it

    memory, entry = Memory(directory / "l2lab", verbose=0), [key[:2], key[2:34]]
    with suppress(Exception):  # a missing entry raises KeyError, and a damaged pickle can raise anything
        checksum, content = memory.store_backend.load_item(entry, verbose=0)
        if checksum == hashlib.sha256(content).digest():
            return pickle.loads(content)
    content = pickle.dumps(compute())
    memory.store_backend.dump_item(entry, (hashlib.sha256(content).digest(), content), verbose=0)
    _bytes_until_eviction[directory] -= len(content)
    if _bytes_until_eviction[directory] < 0:
        _bytes_until_eviction[directory] = EVICTION_INTERVAL_BYTES
        memory.reduce_size(bytes_limit=MAX_CACHE_BYTES - EVICTION_INTERVAL_BYTES)
    # Not the original: a miss must give the same object as a hit, so that later keys are the same too.
    return pickle.loads(content)


def call_cached[**P, T](function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Return `function(*args, **kwargs)`, through the cache in L2LAB_CACHE.

    `function` must be pure: its result is picklable, and depends only on its arguments and the globals that it names.
    A file that it reads is not part of the key, and its side effects do not happen on a hit.
    """
    return load_or_compute(get_cache_directory(), (function, args, kwargs), lambda: function(*args, **kwargs))
