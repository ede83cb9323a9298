"""Device arrays follow the DLPack protocol, as producers and as consumers."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir.runtime.device import find_device


class Producer:
    """Another library's array, which notes what it is asked for."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device, self.asked = array, device, []

    def __dlpack__(self, **options):
        self.asked.append(options)
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_sharing_forbids_the_producer_to_copy_and_holds_its_memory():
    producer = Producer(np.zeros(64, np.uint32))
    array, memory = vy.Array.from_dlpack(producer), weakref.ref(producer.array)
    assert [options["copy"] for options in producer.asked] == [False]
    array[3] = 7
    del producer
    assert memory()[3] == 7
    del array
    gc.collect()
    assert memory() is None


def test_memory_of_an_old_producer_is_read_but_not_written():
    producer = OldProducer(np.arange(64, dtype=np.uint32))
    assert vy.Array(producer, "cpu")[5] == 5
    with pytest.raises(vy.InputError, match="writable"):
        vy.Array.from_dlpack(producer)


def test_memory_on_an_unknown_device_is_never_touched():
    producer = Producer(np.zeros(4), device=(10, 0))
    with pytest.raises(vy.InputError, match="DLPack's type 10"):
        vy.Array(producer, "cpu")
    assert not producer.asked


def test_bfloat16_goes_out_and_comes_in():
    array = vy.Array(np.full(8, 1.5, ml_dtypes.bfloat16), "cpu")
    shared = vy.Array.from_dlpack(Producer(array))
    shared[0] = 3
    assert shared.dtype == ml_dtypes.bfloat16 and array.numpy().tolist() == [3] + [1.5] * 7


def test_the_host_gets_a_copy_only_if_it_allows_one(device):
    array = vy.Array(np.arange(8), device)
    kind, _ = array.__dlpack_device__()
    assert kind == {"cpu": 1, "cuda": 2, "vulkan": 7}[device]
    np.from_dlpack(array, device="cpu", copy=True)[:] = 0
    assert np.from_dlpack(array, device="cpu").tolist() == list(range(8))
    if not find_device(device).adapter.uses_host_memory:
        with pytest.raises(BufferError, match="cannot share memory"):
            np.from_dlpack(array, device="cpu", copy=False)


def test_what_cannot_be_exported_is_a_buffer_error():
    with pytest.raises(BufferError):
        vy.Array.zeros(4, np.float32, "cpu").__dlpack__(dl_device=(2, 0))
    with pytest.raises(BufferError):
        np.from_dlpack(vy.Array.zeros(4, [("x", "f4"), ("y", "i4")], "cpu"))
