"""Attention among the tokens of a clip: dense, or sparse and guided by the mask."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..sphere import Size, size_of
from .layers import padded_index

WINDOW = (5, 9)  # tokens
SURROUND = (3, 5)  # tokens round a window that it also attends to
POOL = 4  # a global token sums up this many tokens each way


class DenseAttention(nn.Module):
    """Every token attends to every token of every frame."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value, self.out = (
            nn.Linear(width, width),
            nn.Linear(width, 2 * width),
            nn.Linear(width, width),
        )

    def attend(self, queries: Tensor, keys_values: Tensor, allowed: Tensor | None = None) -> Tensor:
        """What queries (N, Q, C) get from keys and values (N, K, 2 C), of which they may use `allowed` (N, K)."""
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (queries, *keys_values.chunk(2, -1))
        )
        mask = None if allowed is None else allowed[:, None, None]
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)

    def forward(self, tokens: Tensor, touched: Tensor) -> Tensor:
        """Tokens (B, T, h, w, C) to the same shape. `touched` (B, h, w) marks the holes, which this ignores."""
        flat = tokens.flatten(1, 3)
        return self.out(self.attend(self.query(flat), self.key_value(flat))).view_as(tokens)


class SparseAttention(DenseAttention):
    """ProPainter's mask-guided attention (Zhou et al., 2023).

    A window that touches a hole attends to itself, its surround and the global tokens, in every second
    frame. Any other window attends only to itself, in its own frame.
    """

    def __init__(self, width: int, heads: int, parity: int = 0, on_sphere: bool = True) -> None:
        super().__init__(width, heads)
        self.parity, self.on_sphere = parity, on_sphere
        self.pool = nn.Conv2d(width, width, POOL, POOL, groups=width)
        nn.init.constant_(self.pool.weight, 1 / POOL**2)

    def summarise(self, tokens: Tensor) -> Tensor:
        """The global tokens (B, T, G, C) of tokens (B, T, h, w, C)."""
        pictures = tokens.flatten(0, 1).permute(0, 3, 1, 2).contiguous()
        pooled = self.pool(F.pad(pictures, (0, -pictures.shape[3] % POOL, 0, -pictures.shape[2] % POOL)))
        return pooled.flatten(2).mT.unflatten(0, tokens.shape[:2])

    def forward(self, tokens: Tensor, touched: Tensor) -> Tensor:
        """Tokens (B, T, h, w, C) to the same shape. `touched` (B, h, w) marks those that hold part of a hole."""
        members, nearby, home = _windows(size_of(touched), self.on_sphere, tokens.device)
        clips, frames, count = *tokens.shape[:2], touched[0].numel()
        far = slice(self.parity % frames, None, 2)
        # One more token, of zeros, fills up the windows at the edge. Nothing attends to it.
        flat = F.pad(tokens.flatten(2, 3), (0, 0, 0, 1))
        queries, keys_values = self.query(flat), self.key_value(flat)
        queries, own = (_gather(part, members).transpose(1, 2) for part in (queries, keys_values))  # (B, windows, T, ·)
        busy = F.pad(touched.flatten(1), (0, 1))[:, members].any(-1)
        result = torch.zeros_like(queries)

        if not busy.all():
            allowed = (members < count)[(~busy).nonzero()[:, 1]].repeat_interleave(frames, 0)
            alone = self.attend(queries[~busy].flatten(0, 1), own[~busy].flatten(0, 1), allowed)
            result[~busy] = alone.unflatten(0, (-1, frames))
        if busy.any():
            clip, window = busy.nonzero().T
            summary = self.key_value(self.summarise(tokens[:, far]))[clip]
            around = torch.cat([_gather(keys_values[:, far], nearby).transpose(1, 2)[busy], summary], 2)
            allowed = F.pad(nearby[window] < count, (0, summary.shape[2]), value=True).repeat(1, around.shape[1])
            across = self.attend(queries[busy].flatten(1, 2), around.flatten(1, 2), allowed)
            result[busy] = across.unflatten(1, (frames, -1))
        return self.out(result.transpose(1, 2).reshape(clips, frames, members.numel(), -1)[:, :, home]).view_as(tokens)


def _gather(tokens: Tensor, index: Tensor) -> Tensor:
    """Tokens (B, T, N, C) at `index` (windows, K), as (B, T, windows, K, C)."""
    return tokens.index_select(2, index.flatten()).unflatten(2, index.shape)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _windows(size: Size, on_sphere: bool, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens in each window, and in or round it, both (windows, K) with h·w for none; and each token's place."""
    count = size[0] * size[1]

    def cut(rows: int, columns: int) -> Tensor:
        index = padded_index(size, rows, columns, on_sphere, device)
        index = F.pad(index, (0, -size[1] % WINDOW[1], 0, -size[0] % WINDOW[0]), value=count)
        index = index.unfold(0, WINDOW[0] + 2 * rows, WINDOW[0]).unfold(1, WINDOW[1] + 2 * columns, WINDOW[1])
        return index.flatten(2).flatten(0, 1)

    members, nearby = cut(0, 0), cut(*SURROUND).sort().values
    nearby[:, 1:][nearby[:, 1:] == nearby[:, :-1]] = count  # over a pole, a surround can meet itself
    return members, nearby, members.flatten().argsort()[:count]
