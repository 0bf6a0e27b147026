"""Numba's disk cache, with a damaged or unwritable file treated as a cache miss."""

import logging
import pickle
import zlib
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_logger = logging.getLogger(__name__)


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Stores machine code with zlib's checksum, because LLVM crashes on corrupt code instead of raising."""

    def _load_index(self) -> dict[Any, str]:
        try:
            return super()._load_index()
        except Exception as error:  # unpickling corrupt bytes can raise any type
            _logger.debug("Ignoring the cache index %s: %r", self._index_path, error)
            return {}

    def _load_data(self, name: str) -> Any:
        try:
            return pickle.loads(zlib.decompress(super()._load_data(name)))
        except Exception as error:
            _logger.debug("Ignoring the cache file %s: %r", self._data_path(name), error)
            return None

    def _save_data(self, name: str, data: Any) -> None:
        super()._save_data(name, zlib.compress(self._dump(data), level=0))

    def save(self, key: Any, data: Any) -> None:
        try:
            super().save(key, data)
        except OSError as error:
            _logger.debug("Cannot write the cache in %s: %r", self._cache_path, error)


class ChecksummedFunctionCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedCacheFile(self.cache_path, self._impl.filename_base, source_stamp)

    def has_index(self) -> bool:
        return bool(self._cache_file._load_index())
