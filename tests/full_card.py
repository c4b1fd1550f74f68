"""Making one heap's GPU look full, and a GPU's driver for a heap on the CPU back end."""

import contextlib
import ctypes
import mmap
import os

from gpualloc._memory import backing, gauges, pieces

_libc = ctypes.CDLL(None)
_map = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)(("mmap", _libc))
_FIXED, _OWN, _HOSTS = 0x10, 1, 2
_word = ctypes.c_int64.from_address


class FakeDriver:
    """Its memory is files, which can be mapped twice and outlive a mapping, as the driver's can."""

    def __init__(self, source):
        self.files, self.kinds, self.failing = {}, {}, set()
        """The file at each address, whose memory each is, and the functions that fail."""
        self._callbacks, self._reserved = [], {}
        source.use_driver(self._address_of)
        source.words[backing.PROPERTIES], source.words[backing.HOST_PROPERTIES] = _OWN, _HOSTS
        source.driver = self

    def _address_of(self, name):
        def call(*arguments):
            return 999 if name in self.failing else getattr(self, name, lambda *_: 0)(*arguments)

        self._callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)(call))
        return ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value

    def bytes_on_the_host(self):
        files = map(os.fstat, self.files.values())
        return sum(each.st_size for each in files if self.kinds[each.st_ino] == _HOSTS)

    def cuMemGetInfo(self, free, total, *_):
        _word(free).value = _word(total).value = 1 << 40
        return 0

    def cuMemCreate(self, handle, nbytes, properties, *_):
        os.ftruncate(file := os.memfd_create("fake card"), nbytes)
        _word(handle).value, self.kinds[os.fstat(file).st_ino] = file, properties
        return 0

    def cuMemRelease(self, handle, *_):
        os.close(handle)
        return 0

    def cuMemRetainAllocationHandle(self, handle, address, *_):
        _word(handle).value = os.dup(self.files[address])
        return 0

    def cuMemMap(self, address, nbytes, offset, handle, _):
        _map(address, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _FIXED, handle, 0)
        self.files[address] = os.dup(handle)
        return 0

    def cuMemUnmap(self, address, nbytes, *_):
        if address in self.files:
            os.close(self.files.pop(address))
            _map(address, nbytes, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _FIXED, -1, 0)
        return 0

    def cuMemAddressReserve(self, address, nbytes, *_):
        memory = mmap.mmap(-1, nbytes)
        _word(address).value = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._reserved[_word(address).value] = memory
        return 0

    def cuMemAddressFree(self, address, *_):
        del self._reserved[address]
        return 0

    def cuMemcpy(self, target, source, nbytes, *_):
        ctypes.memmove(target, source, nbytes)
        return 0


def backing_of(h):
    """Off a GPU, the heap gets a fake driver."""
    source = h._engine.growing.space.backing
    if h.backend != "cuda" and not hasattr(source, "driver"):
        FakeDriver(source)
    return source


@contextlib.contextmanager
def full_card(h):
    words = backing_of(h).words
    usual, words[backing.LEFT_FREE] = words[backing.LEFT_FREE], 1 << 60
    try:
        yield
    finally:
        words[backing.LEFT_FREE] = usual


def set_free_host_bytes(h, folder, nbytes):
    (folder / "proc").mkdir(exist_ok=True)
    (folder / "proc/meminfo").write_text(f"MemFree: 7 kB\nMemAvailable:   {nbytes >> 10} kB\n")
    backing_of(h).words.point(backing.GAUGES, gauges.new_gauges(folder))


def borrowed(h):
    return h._engine.growing.space.table[pieces.BORROWED]


def repay_at_the_next_call(h):
    """A heap that has found the card really full leaves it alone for a while."""
    h._engine._loans._next_try = 0
