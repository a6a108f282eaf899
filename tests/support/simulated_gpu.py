"""A simulated CUDA device on the CPU. It needs torch alone.

    with simulated_gpu() as gpu:
        ...                      # torch.cuda.is_available() is true, and device="cuda" works
    gpu.waits                    # Counter of (what, place): where the host would have waited for a GPU

A tensor "on the device" is an ordinary CPU tensor whose storage carries a mark. It reports `cuda:0`, so the
code under test takes its real CUDA branches. As with CUDA, these raise `RuntimeError` or `TypeError`:

- host and device tensors in one operation, forward or backward, but for 0-dim host inputs and host indices
- `.numpy()` of a device tensor, and a generator of the other device
- a fused optimiser whose tensors differ in strides, and a collective on a host or scattered tensor
- while a graph is recorded: any wait, any copy from the host, and an Adam that is not `capturable`

Device generators give other numbers than the CPU's. A graph replays its operations on frozen addresses and
values. Left out: real kernels and their rounding, streams and races, timing, the allocator's cache,
`torch.compile`, several devices, and waits inside a kernel's own host code that `_WAITING` does not list.
"""

import sys
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

CUDA, _Generator = torch.device("cuda", 0), torch.Generator
_LIBRARIES = (str(Path(torch.__file__).parent.parent), str(Path(weakref.__file__).parent), __file__)
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal", "allclose", "_unique2"}
_WAITING |= {"unique_dim", "unique_consecutive", "repeat_interleave", "_linalg_check_errors", "_linalg_svd"}


def on_device(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "on_simulated_gpu")


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _is_cuda(device):
    return isinstance(device, int) or (device is not None and torch.device(device).type == "cuda")


def _place():
    """The innermost line of the code under test."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{'/'.join(Path(frame.f_code.co_filename).parts[-3:])}:{frame.f_lineno}"


class _DeviceGenerator(_Generator):
    device = CUDA

    def manual_seed(self, seed):
        return super().manual_seed(seed ^ 0x5EED)


class _AnyGenerator(type):
    def __call__(cls, device="cpu"):
        return _DeviceGenerator() if _is_cuda(device) else _Generator()

    def __instancecheck__(cls, value):
        return isinstance(value, _Generator)


class Device:
    def __init__(self, memory):
        self.memory, self.used = memory, 0  # These are bytes. Beyond `memory`, an allocation raises.
        self.waits, self.operations, self.uploaded = Counter(), 0, 0
        self.generator, self.graphs = _DeviceGenerator().manual_seed(0), weakref.WeakSet()
        self.tape = None  # This is a list while a graph is recorded.
        self.call = SimpleNamespace(name="", on_device=False, target=None)

    def mark(self, tensor):
        with torch._C.DisableTorchFunction():
            storage = tensor.untyped_storage()
        if not hasattr(storage, "on_simulated_gpu"):
            if self.used + storage.nbytes() > self.memory:
                raise torch.OutOfMemoryError(
                    f"CUDA out of memory. Tried to allocate {storage.nbytes()} bytes."
                )
            storage.on_simulated_gpu = True
            self.used += storage.nbytes()
            weakref.finalize(storage, self._free, storage.nbytes())
        return tensor

    def _free(self, size):
        self.used -= size

    def wait(self, what):
        if self.tape is not None:
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({what})")
        self.waits[what, _place()] += 1

    def transfer(self, tensor, to_device, non_blocking):
        self.uploaded += to_device * tensor.numel() * tensor.element_size()
        if not non_blocking or self.tape is not None:
            self.wait("upload" if to_device else "download")

    @contextmanager
    def calling(self, name, is_on_device, target=None):
        before, self.call = self.call, SimpleNamespace(name=name, on_device=is_on_device, target=target)
        try:
            yield
        finally:
            self.call = before


class _Functions(TorchFunctionMode):
    """Sees what Python asks for: devices by name, transfers and generators."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu, kwargs, name = self.gpu, dict(kwargs or {}), getattr(function, "__name__", "")
        if any(each is not Tensor and each.__torch_function__ is not torch._C._disabled_torch_function_impl
               for each in types):  # fmt: skip
            return self._through_subclass(function, types, args, kwargs)
        if name == "__get__":
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in answers and on_device(args[0]):
                return answers[attribute]
            return function(*args)
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        here = any(map(on_device, _tensors([*args, *kwargs.values()])))
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, here, *args, **kwargs)
        if here and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if here and name in ("tolist", "numpy", "__repr__"):
            gpu.wait("download")
            with _disable_current_modes():
                return function(*args, **kwargs)
        target = None
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            target, kwargs["device"] = _is_cuda(kwargs["device"]), "cpu"
        kwargs.pop("pin_memory", None)
        here = here if target is None else target
        if name in ("tensor", "as_tensor", "asarray", "new_tensor") and (here or target is not None):
            return self._moved(
                "to", on_device(made := function(*args, **kwargs)), made, CUDA if here else "cpu"
            )
        if (generator := kwargs.get("generator")) and isinstance(generator, _DeviceGenerator) != here:
            wanted, found = ("cuda", "cpu") if here else ("cpu", "cuda")
            raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
        with gpu.calling(name, here, target):
            return function(*args, **kwargs)

    def _through_subclass(self, function, types, args, kwargs):
        """A subclass with a `__torch_function__` of its own goes first, and what it calls is watched."""
        own = next(each for each in types if each is not Tensor)
        with self:
            return own.__torch_function__(function, types, args, kwargs)

    def _moved(self, name, was_there, tensor, *args, copy=False, **kwargs):
        if name != "to":
            args, kwargs = (name,), {key: value for key, value in kwargs.items() if key != "device"}
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return tensor.to(*args, **kwargs)
        like = args[0] if args and isinstance(args[0], Tensor) else None
        there = on_device(like) if like is not None else was_there if device is None else _is_cuda(device)
        if there != was_there:
            self.gpu.transfer(tensor, there, non_blocking)
        options = {"copy": copy or there != was_there, "memory_format": layout or torch.preserve_format}
        with self.gpu.calling("to", there, there):
            return tensor.to(dtype or tensor.dtype, **options)


class _Operations(TorchDispatchMode):
    """Sees every kernel, those of the backward pass too."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(operation, operation.overloadpacket.__name__, args, kwargs or {})

    def _run(self, operation, name, args, kwargs):
        gpu, inputs = self.gpu, list(_tensors([*args, *kwargs.values()]))
        if operation.is_view or name == "set_" or operation.namespace == "profiler":
            return operation(*args, **kwargs)
        if operation.namespace == "c10d":
            if not all(on_device(each) and each.is_contiguous() for each in inputs):
                raise RuntimeError("NCCL needs contiguous CUDA tensors")
            return operation(*args, **kwargs)
        here = any(map(on_device, inputs)) if inputs else gpu.call.on_device
        if here and inputs:
            self._check(operation, name, args, inputs)
        if gpu.call.target is not None and name != "copy_":
            here = gpu.call.target
        draws = here and torch.Tag.nondeterministic_seeded in operation.tags and not kwargs.get("generator")

        def run():
            with _drawing_from(gpu.generator) if draws else nullcontext():
                return operation(*args, **kwargs)

        result = run()
        if here:
            gpu.operations += "empty" not in name
            fresh = [each for each in _tensors([result]) if not any(each is given for given in inputs)]
            for each in fresh:
                gpu.mark(each)
            if gpu.tape is not None and "empty" not in name and torch.Tag.inplace_view not in operation.tags:
                # A host number's value is frozen, and so is each tensor's address.
                frozen = lambda each: each.detach() if on_device(each) else each.clone()  # noqa: E731
                args, kwargs = tree_map_only(Tensor, frozen, (args, kwargs))
                gpu.tape.append((run, [each.detach() for each in _tensors([result])] if fresh else []))
        return result

    def _check(self, operation, name, args, inputs):
        gpu = self.gpu
        if name == "copy_":
            if on_device(args[0]) != on_device(args[1]):
                gpu.transfer(args[1], on_device(args[0]), non_blocking=len(args) > 2 and args[2])
            return
        if name in _INDEXING:
            indices = list(_tensors(args[1]))
            if not on_device(args[0]):
                raise RuntimeError(
                    "indices should be either on cpu or on the same device as the indexed tensor"
                )
            for index in indices:
                if not on_device(index):
                    gpu.transfer(index, True, non_blocking=False)
                elif index.dtype == torch.bool:
                    gpu.wait("mask")
            inputs = [each for each in inputs if not any(each is index for index in indices)]
        is_strict = name in ("cat", "stack") or name.startswith("_fused")
        is_written = operation._schema.is_mutable and isinstance(args[0], Tensor) and not on_device(args[0])
        if is_written or any(not on_device(each) and (each.ndim or is_strict) for each in inputs):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found cuda:0 and cpu ({name})"
            )
        if name.startswith("_fused"):
            for row in zip(*(each for each in args[:4] if each), strict=True):
                if (
                    len({tuple(s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1) for t in row})
                    > 1
                ):
                    raise RuntimeError("params, grads and state must have same dtype, device, and layout")
        if name in _WAITING and gpu.call.name != "one_hot":  # Only on a CPU does `one_hot` check its range.
            gpu.wait(name)


@contextmanager
def _drawing_from(generator):
    host = torch.default_generator
    before = host.get_state()
    host.set_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(host.get_state())
        host.set_state(before)


class _Stream:
    def __init__(self, *args, **kwargs):
        pass

    def wait_stream(self, other):
        pass


def _stand_ins(gpu):
    class Graph:
        def register_generator_state(self, generator):
            """torch before 2.14 needs this call."""

        def replay(self):
            with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
                for run, outputs in self.tape:
                    for old, new in zip(outputs, _tensors([run()]), strict=False):
                        old.copy_(new)

    @contextmanager
    def graph(recorded, **options):
        gpu.wait("synchronize")
        gpu.graphs.add(recorded)
        gpu.tape = recorded.tape = []
        try:
            yield
        finally:
            gpu.tape = None

    def health_check(optimizer):
        if gpu.tape is not None and not all(group["capturable"] for group in optimizer.param_groups):
            raise RuntimeError(
                "Attempting CUDA graph capture of step() but param_groups' capturable is False."
            )

    def load(file, map_location=None, real=torch.load, **options):
        loaded = real(file, map_location="cpu", **options)
        return tree_map_only(Tensor, lambda each: each.to(CUDA), loaded) if _is_cuda(map_location) else loaded

    def grouped(lists, with_indices=False, real=torch._C._group_tensors_by_device_and_dtype):
        groups = real(lists, with_indices).items()
        return {(found[0][0][0].device, dtype): found for (_, dtype), found in groups}

    def autocast(self, device_type, *args, real=torch.autocast.__init__, **options):
        real(self, "cpu", *args, **options)

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_name": lambda device=None: "Simulated GPU",
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=gpu.memory),
        "mem_get_info": lambda device=None: (gpu.memory - gpu.used, gpu.memory),
        "init": lambda: None,
        "empty_cache": lambda: None,
        "synchronize": lambda device=None: gpu.wait("synchronize"),
        "default_generators": (gpu.generator,),
        "manual_seed": gpu.generator.manual_seed,
        "manual_seed_all": gpu.generator.manual_seed,
        "get_rng_state": lambda device=None: gpu.generator.get_state(),
        "set_rng_state": lambda state, device=None: gpu.generator.set_state(state),
        "Stream": _Stream,
        "current_stream": _Stream,
        "stream": nullcontext,
        "CUDAGraph": Graph,
        "graph": graph,
        "is_current_stream_capturing": lambda: gpu.tape is not None,
    }
    yield from ((torch.cuda, name, value) for name, value in cuda.items())
    yield torch, "Generator", _AnyGenerator("Generator", (), {})
    yield torch, "load", load
    yield Tensor, "pin_memory", lambda tensor: tensor
    yield Tensor, "record_stream", lambda tensor, stream: None
    yield torch._C, "_group_tensors_by_device_and_dtype", grouped
    yield torch.autocast, "__init__", autocast
    yield torch.optim.Optimizer, "_accelerator_graph_capture_health_check", health_check


@contextmanager
def simulated_gpu(memory=80 * 2**30):
    import torch._dynamo  # noqa: F401 (Optimisers import it, and it must see the real torch.cuda.)

    gpu = Device(memory)
    with ExitStack() as stack:
        for owner, name, value in _stand_ins(gpu):
            stack.enter_context(mock.patch.object(owner, name, value, create=True))
        stack.enter_context(_Functions(gpu))
        stack.enter_context(_Operations(gpu))
        yield gpu
