"""The patch transformer: 16 tokens of 7 by 7 pixels, 64 features, 4 blocks of 4 heads."""

import torch
from torch import nn

from surebit.train import Attention, Format, Gelu, LayerNorm, Linear, Project, Write

TOKENS, FEATURES, HEADS, HIDDEN = 16, 64, 4, 128
LOGITS = Format(16, 9)


class Block(nn.Module):
    def __init__(self, stream: Format, inner: Format, project: Project | None) -> None:
        super().__init__()
        self.project, self.norm = project, LayerNorm(stream, inner)
        self.queries, self.keys, self.values = (Linear(FEATURES, FEATURES, inner, inner) for _ in range(3))
        self.attention, self.mix = Attention(HEADS, inner, inner), Linear(FEATURES, FEATURES, inner, stream)
        self.expand, self.gelu = Linear(FEATURES, HIDDEN, inner, inner), Gelu(inner, inner)
        self.contract = Linear(HIDDEN, FEATURES, inner, stream)

    def forward(self, state):
        x = self.norm(state)
        attended = self.mix(self.attention(self.queries(x), self.keys(x), self.values(x)), state)
        written = self.contract(self.gelu(self.expand(self.norm(attended))), attended)
        return self.project(written, state) if self.project else written


class PatchTransformer(nn.Module):
    """`stream` is the format of the residual stream. Other tensors have as many bits, reach 4, and saturate."""

    def __init__(self, stream: Format, projected: bool, blocks: int = 4) -> None:
        super().__init__()
        pixels, inner = Format(stream.bits, stream.bits - 2), Format(stream.bits, stream.bits - 3)
        self.bits, self.project = stream.bits, Project(stream) if projected else None
        self.read, self.embed = Write(pixels, pixels), Linear(49, FEATURES, pixels, stream)
        self.position = nn.Parameter(torch.randn(TOKENS, FEATURES) * 0.2)
        self.blocks = nn.Sequential(*(Block(stream, inner, self.project) for _ in range(blocks)))
        self.head = Linear(TOKENS * FEATURES, 10, stream, LOGITS)

    def embedded(self, images):
        patches = self.read(images).reshape(-1, 4, 7, 4, 7).permute(0, 1, 3, 2, 4).reshape(-1, TOKENS, 49)
        return self.embed(patches, self.position)

    def forward(self, images):
        state = self.embedded(images)
        return self.head(self.blocks(self.project(state) if self.project else state).flatten(1))

    @property
    def stream_writes(self) -> list[Linear]:
        return [self.embed, *(linear for block in self.blocks for linear in (block.mix, block.contract))]
