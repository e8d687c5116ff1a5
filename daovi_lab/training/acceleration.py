"""Ways to make a step fit a GPU, and run faster on it. None changes what is learned."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..nets import Encoder, OffsetNetwork, RgbDecoder
from ..nets.transformer import Block
from .batches import map_tensors

USABLE_MEMORY = 0.8  # of what is free; the rest is for the optimiser's state and for fragmentation
LARGE_NETWORK = 10_000_000  # parameters: one clip then takes gigabytes
WARM_UP_CALLS = 3


def choose_micro_batch(task: nn.Module, batch: Any, samples: int, device: torch.device, precision: Any) -> int:
    """How many of a batch's `samples` to take in one forward pass. On CUDA, one is tried to see how many fit."""
    if device.type != "cuda":
        return 1 if sum(parameter.numel() for parameter in task.parameters()) > LARGE_NETWORK else samples
    buffers = [buffer.clone() for buffer in task.buffers()]
    torch.cuda.reset_peak_memory_stats(device)
    with precision, torch.compiler.set_stance("force_eager"):
        loss = torch.stack(list(task(map_tensors(lambda tensor: tensor[:1], batch)).values())).sum()
    trained = [parameter for parameter in task.parameters() if parameter.requires_grad]
    torch.autograd.grad(loss, trained, allow_unused=True)
    for buffer, before in zip(task.buffers(), buffers, strict=True):
        buffer.copy_(before)
    each = torch.cuda.max_memory_allocated(device) - torch.cuda.memory_allocated(device)
    torch.cuda.empty_cache()
    fitting = int(USABLE_MEMORY * torch.cuda.mem_get_info(device)[0] / each)
    return max(size for size in range(1, samples + 1) if size == 1 or (size <= fitting and samples % size == 0))


def compile_parts(network: nn.Module) -> None:
    """Apply `torch.compile` to the parts that repeat. On the whole network it would unroll ODAFP's loop over time."""
    for module in network.modules():
        if isinstance(module, Encoder | OffsetNetwork | Block | RgbDecoder):
            module.compile(dynamic=False)


class CudaGraph:
    """A function of tensors whose kernels are recorded once, and then replayed by one call.

    A small network's step is thousands of tiny kernels, and launching them from Python takes longer than they run.
    The function must do the same operations on the same shapes every time, and never wait for the GPU.
    """

    def __init__(self, function: Callable[[Any], Any], stream: torch.cuda.Stream) -> None:
        self.function, self.stream, self.graph, self.calls = function, stream, torch.cuda.CUDAGraph(), 0

    def __call__(self, inputs: Any) -> Any:
        """The next call overwrites the result."""
        self.calls += 1
        if self.calls <= WARM_UP_CALLS:  # libraries choose their kernels, and caches fill, on the recording's stream
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.function(inputs)
            torch.cuda.synchronize()
            return result
        if self.calls == WARM_UP_CALLS + 1:
            self.inputs = map_tensors(Tensor.clone, inputs)
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.result = self.function(self.inputs)
        map_tensors(Tensor.copy_, self.inputs, inputs)
        self.graph.replay()
        return self.result
