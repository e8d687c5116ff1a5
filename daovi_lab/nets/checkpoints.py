"""Networks in safetensors files, with their architecture in the metadata. No pickle is written.

The one other file that is read is ProPainter's official one.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .._support.errors import InputError, check_version
from .._support.outputs import staged
from . import propainter
from .architecture import FamilyArchitecture
from .blend.network import BlendNet
from .catalogue import ARCHITECTURES, architecture_of, build, from_version_1
from .completion import Completion, Field
from .daovi import Inpainter
from .plugins import Code, Modify, as_recorded, modified
from .stereo.matching import RigMethod

FORMAT_VERSION = 2
SHIPPED = Path(__file__).parents[1] / "assets" / "weights" / "small.safetensors"  # the full blend network
SHIPPED_POINTWISE = SHIPPED.with_stem("pointwise")  # the default one
SHIPPED_DAOVI = SHIPPED.with_stem("daovi")
_KEY = "daovi-lab"


def fingerprint(tensors: dict[str, Tensor]) -> str:
    """A hash of names and values."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode() + tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def write_tensors(path: Path, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
    """Write a file whole or not at all: one that is there already stays until the new one is on the disk."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    notes = {"version": FORMAT_VERSION, "sha256": fingerprint(tensors)} | notes
    with staged(path) as draft, draft.open("wb") as file:
        file.write(safetensors.torch.save(tensors, {_KEY: json.dumps(notes)}))
        file.flush()
        os.fsync(file.fileno())


def checkpoint_file(path: Path) -> Path:
    """A run's folder stands for the checkpoint in it."""
    return path / "model.safetensors" if path.is_dir() else path


def is_checkpoint(path: Path) -> bool:
    """Whether a file is one of ours."""
    with suppress(safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
        return _KEY in (file.metadata() or {})
    return False


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the notes of a file from `write_tensors`."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            if _KEY not in (file.metadata() or {}):
                raise InputError(f"{path} is not a checkpoint of daovi-lab")
            notes = json.loads(file.metadata()[_KEY])
            version, checksum = int(notes["version"]), notes["sha256"]
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except InputError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is cut short, damaged, or not a safetensors file") from None
    check_version(path, version, FORMAT_VERSION)
    if checksum != fingerprint(tensors):
        raise InputError(f"{path} is damaged: its contents do not match its checksum")
    return tensors, notes


def _read_official(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """ProPainter.pth, as `read_tensors` would give a checkpoint of ours with the same weights."""
    fields = ARCHITECTURES["paper"].model_dump() | {"network": "propainter", "official": True}
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in build(architecture_of(fields)).state_dict().items()}
    return propainter.read_official(path, shapes), {"version": FORMAT_VERSION, "architecture": fields}


def save_network(network: nn.Module, design: FamilyArchitecture, path: str | os.PathLike[str], **notes: Any) -> None:
    """Write a checkpoint, with any `notes` that JSON can hold."""
    write_tensors(Path(path), network.state_dict(), {"architecture": design.model_dump()} | notes)


def load_network(
    path: str | os.PathLike[str] = SHIPPED,
    modify: Modify | None = None,
    plugins: Code | Sequence[Code] = (),
    **switches: bool,
) -> nn.Module:
    """The network in a checkpoint or a run's folder. `switches` such as `odafp=False` take parts out of it.

    One that was trained with the user's own parts needs their code again: `plugins` are its files or its functions,
    which get the arguments that the checkpoint records. Or `modify` alters the network in their place.
    """
    path = Path(path).expanduser()
    is_official = path.suffix.lower() in propainter.SUFFIXES and path.is_file()
    tensors, notes = _read_official(path) if is_official else read_tensors(checkpoint_file(path))
    if not isinstance(notes.get("architecture"), dict):
        raise InputError(f"{path} holds no network: a run keeps that in model.safetensors")
    stored = from_version_1(notes["architecture"]) if notes["version"] == 1 else notes["architecture"]
    design = architecture_of(stored | switches)
    if unused := design.unused() & switches.keys():
        raise InputError(f"{path} holds {design.network}, which has no setting {min(unused)}")
    if design.modified_by and not modify:
        if not plugins:
            needed = " and ".join(design.modified_by.splitlines())
            raise InputError(f"{path} was modified by {needed}: name that code with --plugins, or plugins= in Python")
        modify = as_recorded(design.modified_by, plugins)
    network = modified(build(design), modify) if modify else _build_without_weights(design)
    expected = network.state_dict()
    if misfits := [name for name, old in expected.items() if name not in tensors or tensors[name].shape != old.shape]:
        cause = f"cannot run with {', '.join(switches)} changed" if switches else "does not fit its own architecture"
        raise InputError(f"{path} {cause}: it has no weights for {misfits[0]}")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path} holds weights that are not finite")
    network.load_state_dict({name: tensors[name].to(old.dtype) for name, old in expected.items()}, assign=True)
    if isinstance(network, RigMethod):
        network.checkpoint = checkpoint_file(path)
    return network.eval()


class _SkipInitialisation(TorchFunctionMode):
    """Skips every operation in place. On the meta device those import half a second's worth of torch's compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__.endswith("_") and not func.__name__.endswith("__") and func.__name__ != "requires_grad_":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def _build_without_weights(design: FamilyArchitecture) -> nn.Module:
    """It allocates nothing, so a file cannot claim much memory before its weights are known to fit."""
    with torch.device("meta"), _SkipInitialisation():
        return build(design)


def has_plugins(path: Path) -> bool:
    """Whether the network in a checkpoint or a run's folder was trained with parts of the user's."""
    file = checkpoint_file(path.expanduser())
    faults = (OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError)  # loading reports these
    with suppress(*faults), safetensors.safe_open(file, "pt") as opened:
        return bool(json.loads(opened.metadata()[_KEY])["architecture"]["modified_by"])
    return False


def weights_to_start_from(path: Path, network: nn.Module) -> dict[str, Tensor]:
    """A checkpoint's weights, for a new `network`. To ProPainter's official ones, DAOVI's parts are added."""
    source = load_network(path)
    official = isinstance(source, propainter.OfficialDaovi)
    if official != isinstance(network, propainter.OfficialDaovi):
        need = "the preset paper, with model.official=true" if official else "model.official=false"
        raise InputError(f"the weights in {path} need {need}")
    if isinstance(source, propainter.OfficialDaovi) and source.design.network == "propainter" and source.odafp:
        return propainter.with_neutral_parts(source.state_dict(), network)
    return source.state_dict()


def load_inpainter(
    path: str | os.PathLike[str] = SHIPPED_DAOVI,
    modify: Modify | None = None,
    plugins: Code | Sequence[Code] = (),
    **switches: bool,
) -> Inpainter:
    """`load_network`, for one that fills holes. By default it is the shipped DAOVI."""
    network = load_network(path, modify, plugins, **switches)
    if not isinstance(network, Inpainter):
        raise InputError(f"{path} holds a {type(network).__name__} network, not one that fills frames")
    return network


def load_blend(path: str | os.PathLike[str] = SHIPPED, modify: Modify | None = None, **switches: bool) -> BlendNet:
    """`load_network`, for the method `blend`. By default it is the shipped one of the quality `full`."""
    network = load_network(path, modify, (), **switches)
    if not isinstance(network, BlendNet):
        raise InputError(f"{path} holds a {type(network).__name__} network, not one for blend")
    return network


def load_completion(path: str | os.PathLike[str], field: Field) -> Completion:
    """The network that completes `field`, from its own checkpoint, from an inpainter's, or the "shipped" one."""
    path = SHIPPED.with_stem(f"{field}-completion") if str(path) == "shipped" else path
    for part in load_network(path).modules():
        if isinstance(part, Completion) and part.field == field:
            return part
    raise InputError(f"{path} holds no network that completes {field}")
