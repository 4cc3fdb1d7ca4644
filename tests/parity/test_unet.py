"""The U-Net in examples/, against the PyTorch model that it is a port of."""

import math
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from twins import assert_twins, skip_unless_thorough

EXAMPLE = Path(__file__).parents[2] / "examples/diffusion_unet.py"


class Timesteps(nn.Module):
    def __init__(self, channels):
        super().__init__()
        half = channels // 2
        frequencies = torch.exp(-math.log(10000) * torch.arange(half, dtype=torch.float32) / half)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, timesteps):
        angles = timesteps[:, None].float() * self.frequencies[None, :]
        return torch.cat([torch.cos(angles), torch.sin(angles)], dim=-1)


class ResnetBlock(nn.Module):
    def __init__(self, in_channels, out_channels, time_channels):
        super().__init__()
        self.norm1 = nn.GroupNorm(4, in_channels, eps=1e-6)
        self.conv1 = nn.Conv2d(in_channels, out_channels, kernel_size=3, padding=1)
        self.time_emb_proj = nn.Sequential(nn.SiLU(), nn.Linear(time_channels, 2 * out_channels))
        self.norm2 = nn.GroupNorm(4, out_channels, eps=1e-6)
        self.dropout = nn.Dropout(0.1)
        self.conv2 = nn.Conv2d(out_channels, out_channels, kernel_size=3, padding="same")
        self.conv_shortcut = (
            nn.Conv2d(in_channels, out_channels, kernel_size=1)
            if in_channels != out_channels
            else nn.Identity()
        )

    def forward(self, x, time):
        hidden = self.conv1(F.silu(self.norm1(x)))
        scale, shift = self.time_emb_proj(time)[:, :, None, None].chunk(2, dim=1)
        hidden = self.norm2(hidden) * (1 + scale) + shift
        hidden = self.conv2(self.dropout(F.silu(hidden)))
        return self.conv_shortcut(x) + hidden


class AttentionBlock(nn.Module):
    def __init__(self, channels, heads=2):
        super().__init__()
        self.heads = heads
        self.group_norm = nn.GroupNorm(4, channels)
        self.to_qkv = nn.Linear(channels, 3 * channels)
        self.to_out = nn.Linear(channels, channels)

    def forward(self, x):
        tokens = self.group_norm(x).flatten(2).transpose(1, 2)
        qkv = self.to_qkv(tokens).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        tokens = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return x + self.to_out(tokens).transpose(1, 2).reshape(x.shape)


class UNet(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        time = 4 * width
        self.time_embedding = nn.Sequential(
            Timesteps(width), nn.Linear(width, time), nn.SiLU(), nn.Linear(time, time)
        )
        self.conv_in = nn.Conv2d(channels, width, kernel_size=3, padding=1)
        self.down_blocks = nn.ModuleList(
            [ResnetBlock(width, width, time), ResnetBlock(width, 2 * width, time)]
        )
        self.downsamplers = nn.ModuleList(
            [nn.Conv2d(size, size, kernel_size=3, stride=2) for size in (width, 2 * width)]
        )
        self.mid_block = ResnetBlock(2 * width, 2 * width, time)
        self.mid_attention = AttentionBlock(2 * width)
        self.upsamplers = nn.ModuleList(
            [
                nn.ConvTranspose2d(2 * width, 2 * width, kernel_size=4, stride=2, padding=1),
                nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1)),
            ]
        )
        self.up_blocks = nn.ModuleList(
            [ResnetBlock(4 * width, width, time), ResnetBlock(2 * width, width, time)]
        )
        self.out = nn.Sequential(
            nn.GroupNorm(4, width), nn.SiLU(), nn.Conv2d(width, channels, kernel_size=3, padding=1)
        )

    def forward(self, sample, timesteps):
        time = self.time_embedding(timesteps)
        x = self.conv_in(sample)
        skips = []
        for block, downsample in zip(self.down_blocks, self.downsamplers, strict=True):
            x = block(x, time)
            skips.append(x)
            x = downsample(F.pad(x, (0, 1, 0, 1)))
        x = self.mid_attention(self.mid_block(x, time))
        for block, upsample in zip(self.up_blocks, self.upsamplers, strict=True):
            x = block(torch.cat([upsample(x), skips.pop()], dim=1), time)
        return self.out(x)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_it_has_the_values_and_gradients_of_its_twin(device, compiled):
    skip_unless_thorough(device)
    torch.manual_seed(0)
    ours = runpy.run_path(str(EXAMPLE))["UNet"](3, 8).eval()
    arguments = torch.randn(2, 3, 8, 12), torch.tensor([3, 17])
    assert_twins(ours, UNet(3, 8).eval(), *arguments, compiled=compiled)
