"""Attention among the tokens of a clip: dense, or sparse and guided by the mask.

Each token makes a query q, a key k and a value v, and receives softmax(q Kᵀ / √d) V: a mean of the
values, weighted by how well their keys match its query.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..sphere import Size, constant, size_of
from .layers import padded_index

WINDOW = (5, 9)  # rows and columns of tokens
SURROUND = (3, 5)  # rows and columns round a window that it also attends to
POOL = 4  # a global token is the weighted mean of POOL × POOL tokens


class DenseAttention(nn.Module):
    """Every token attends to every token of every frame."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def attend(self, queries: Tensor, keys_values: Tensor, allowed: Tensor | None = None) -> Tensor:
        """What queries (N, Q, C) get from keys and values (N, K, 2 C), of which they may use `allowed` (N, K)."""
        keys, values = keys_values.chunk(2, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (queries, keys, values))
        mask = None if allowed is None else allowed[:, None, None]
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)

    def forward(self, tokens: Tensor, masked: Tensor) -> Tensor:
        """Tokens (B, T, h, w, C) to the same shape. `masked` (B, h, w) marks the holes, which this ignores."""
        flat = tokens.flatten(1, 3)
        return self.out(self.attend(self.query(flat), self.key_value(flat))).view_as(tokens)


class SparseAttention(DenseAttention):
    """ProPainter's mask-guided sparse attention (Zhou et al., 2023).

    The tokens are grouped into windows. A window with a hole attends to itself, its surround and the global
    tokens, in every second frame. Any other window has all that it needs, and attends only to itself, in its own frame.
    """

    def __init__(self, width: int, heads: int, parity: int = 0, on_sphere: bool = True) -> None:
        """`parity` chooses the even or the odd frames."""
        super().__init__(width, heads)
        self.parity, self.on_sphere = parity, on_sphere
        self.pool = nn.Conv2d(width, width, POOL, POOL, groups=width)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.pool.weight, 1 / POOL**2)

    def windows(self, size: Size, device: torch.device) -> "Windows":
        """Which tokens of a grid (h, w) are in each window, and which are near it."""
        return _windows(size, self.on_sphere, device)

    def global_tokens(self, tokens: Tensor) -> Tensor:
        """A coarse summary (B, T, G, C) of each frame's tokens (B, T, h, w, C)."""
        maps = tokens.flatten(0, 1).permute(0, 3, 1, 2).contiguous()
        pooled = self.pool(F.pad(maps, (0, -maps.shape[3] % POOL, 0, -maps.shape[2] % POOL)))
        return pooled.flatten(2).mT.unflatten(0, tokens.shape[:2])

    def forward(self, tokens: Tensor, masked: Tensor) -> Tensor:
        """Tokens (B, T, h, w, C) to the same shape. `masked` (B, h, w) marks those that cover part of a hole."""
        windows = self.windows(size_of(masked), tokens.device)
        batch, frames = tokens.shape[:2]
        padding = masked[0].numel()  # the index of one more token, which fills up the windows at the edge
        flat = F.pad(tokens.flatten(2, 3), (0, 0, 0, 1))
        queries, keys_values = _by_window(self.query(flat), windows.members), self.key_value(flat)
        has_hole = F.pad(masked.flatten(1), (0, 1))[:, windows.members].any(-1).flatten()  # (B·windows,)
        result = torch.zeros_like(queries)  # (B·windows, T, K, C)

        if len(chosen := _candidates(~has_hole)):
            own = _by_window(keys_values, windows.members)[chosen]
            allowed = (windows.members != padding).repeat(batch, 1)[chosen]
            allowed = allowed[:, None].expand(-1, frames, -1).flatten(0, 1)
            within = self.attend(queries[chosen].flatten(0, 1), own.flatten(0, 1), allowed)
            result = result.index_copy(0, chosen, within.unflatten(0, (-1, frames)))

        if len(chosen := _candidates(has_hole)):
            every_second = slice(self.parity % frames, None, 2)
            nearby = _by_window(keys_values[:, every_second], windows.nearby)[chosen]
            coarse = self.key_value(self.global_tokens(tokens[:, every_second]))[chosen // len(windows.members)]
            allowed = (windows.nearby != padding).repeat(batch, 1)[chosen]
            allowed = F.pad(allowed, (0, coarse.shape[2]), value=True).repeat(1, coarse.shape[1])
            across = self.attend(queries[chosen].flatten(1, 2), torch.cat([nearby, coarse], 2).flatten(1, 2), allowed)
            across = across.unflatten(1, (frames, -1)).where(has_hole[chosen, None, None, None], result[chosen])
            result = result.index_copy(0, chosen, across)

        by_frame = result.unflatten(0, (batch, -1)).transpose(1, 2).flatten(2, 3)  # (B, T, windows·K, C)
        return self.out(by_frame.index_select(2, windows.place)).view_as(tokens)


def _candidates(wanted: Tensor) -> Tensor:
    """Indices that include every true entry of `wanted` (N,).

    A CPU gets just those. A GPU gets all N, because the spare work costs it less than waiting for the list.
    """
    return wanted.nonzero()[:, 0] if wanted.is_cpu else torch.arange(len(wanted), device=wanted.device)


def _by_window(tokens: Tensor, index: Tensor) -> Tensor:
    """Tokens (B, T, N, C) at `index` (windows, K), as (B·windows, T, K, C)."""
    return tokens.index_select(2, index.flatten()).unflatten(2, index.shape).transpose(1, 2).flatten(0, 1)


class Windows(NamedTuple):
    """Indices into a frame's h·w tokens. The index h·w stands for no token."""

    members: Tensor  # (windows, K): the tokens of each window
    nearby: Tensor  # (windows, K′): those, and its surround
    place: Tensor  # (h·w,): where each token is in the flattened `members`


@constant
def _windows(size: Size, on_sphere: bool, device: torch.device) -> Windows:
    count = size[0] * size[1]

    def cut(rows: int, columns: int) -> Tensor:
        """The windows, each with a margin of `rows` and `columns`."""
        index = padded_index(size, rows, columns, on_sphere, device)
        index = F.pad(index, (0, -size[1] % WINDOW[1], 0, -size[0] % WINDOW[0]), value=count)
        index = index.unfold(0, WINDOW[0] + 2 * rows, WINDOW[0]).unfold(1, WINDOW[1] + 2 * columns, WINDOW[1])
        return index.flatten(2).flatten(0, 1)

    members, nearby = cut(0, 0), cut(*SURROUND).sort().values
    repeated = F.pad(nearby[:, 1:] == nearby[:, :-1], (1, 0))  # over a pole, a surround can meet itself
    return Windows(members, nearby.masked_fill(repeated, count), members.flatten().argsort()[:count])
