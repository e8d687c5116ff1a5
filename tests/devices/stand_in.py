"""A device that computes on the CPU, but is as strict as a GPU: it refuses mixed devices and `.numpy()`.

It also counts the times that the host would have to wait for it. Importing this changes torch for the whole process.
"""

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

NAME = "standin"
aten = torch.ops.aten
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2, aten.is_nonzero}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
waits = []


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend(NAME, Backend())
DEVICE = torch.device(NAME, 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, data):
        with torch.inference_mode(data.is_inference()):
            layout = {"strides": data.stride(), "storage_offset": data.storage_offset(), "dtype": data.dtype}
            tensor = cls._make_wrapper_subclass(cls, data.shape, device=DEVICE, **layout)
        tensor.on_cpu = data
        return tensor

    def __repr__(self):
        return f"OnDevice({self.on_cpu!r})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), operation.overloadpacket
        if operation.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            return operation.decompose(*args, **kwargs)  # in inference mode, such as `to` arrive whole
        # As on CUDA, single numbers and indices may come from the CPU.
        strict = (args[:1] + args[2:] if kind in INDEXING else args, kwargs)
        on_cpu = [x for x in tree_leaves(strict) if isinstance(x, torch.Tensor) and not isinstance(x, cls) and x.ndim]
        if on_cpu and kind not in (aten.copy_, aten._has_compatible_shallow_copy_type):
            raise RuntimeError(f"{operation} got tensors on both {NAME} and the CPU")
        to_cpu = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
        by_mask = kind in INDEXING and any(index is not None and index.dtype == torch.bool for index in args[1])
        if kind in WAITING or to_cpu or by_mask or (kind is aten.copy_ and not isinstance(args[0], cls)):
            waits.append(str(operation))
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")

        inner_args, inner_kwargs = tree_map(lambda x: x.on_cpu if isinstance(x, cls) else x, (args, kwargs))
        result = operation(*inner_args, **inner_kwargs)
        if args and isinstance(result, torch.Tensor) and operation._schema.is_mutable and result is inner_args[0]:
            if torch.Tag.inplace_view in operation.tags:  # such as `squeeze_`
                with torch.utils._mode_utils.no_dispatch():
                    torch.Tensor.as_strided_(args[0], result.shape, result.stride(), result.storage_offset())
            return args[0]
        return result if to_cpu else tree_map(lambda x: cls(x) if isinstance(x, torch.Tensor) else x, result)


def _factory(operation):
    return lambda *args, **kwargs: OnDevice(operation(*args, **kwargs | {"device": torch.device("cpu")}))


def _copy_from(source, target, non_blocking=False):
    target.on_cpu.copy_(getattr(source, "on_cpu", source))
    return target


library = torch.library.Library("aten", "IMPL")
FACTORIES = [aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m, aten.linspace.default]
for factory in [*FACTORIES, aten.arange.default, aten.arange.start, aten.arange.start_step]:
    library.impl(factory, _factory(factory), "PrivateUse1")
library.impl("_copy_from", _copy_from, "PrivateUse1")
