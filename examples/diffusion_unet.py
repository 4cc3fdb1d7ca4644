"""A small diffusion U-Net, with the layers and parameter names of its PyTorch original.

Run as a program, it learns for a few steps to predict the noise in pictures of stripes.
"""

import math

import tenslet as ts
from tenslet import nn


class Timesteps(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        frequencies = ts.exp(-math.log(10000) * ts.arange(half, dtype=ts.float32) / half)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, timesteps: ts.Tensor) -> ts.Tensor:
        angles = timesteps[:, None].float() * self.frequencies[None, :]
        return ts.cat([ts.cos(angles), ts.sin(angles)], axis=-1)


class ResnetBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, time_channels: int) -> None:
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

    def forward(self, x: ts.Tensor, time: ts.Tensor) -> ts.Tensor:
        hidden = self.conv1(ts.silu(self.norm1(x)))
        scale, shift = self.time_emb_proj(time)[:, :, None, None].chunk(2, axis=1)
        hidden = self.norm2(hidden) * (1 + scale) + shift
        hidden = self.conv2(self.dropout(ts.silu(hidden)))
        result: ts.Tensor = self.conv_shortcut(x) + hidden
        return result


class AttentionBlock(nn.Module):
    def __init__(self, channels: int, heads: int = 2) -> None:
        super().__init__()
        self.heads = heads
        self.group_norm = nn.GroupNorm(4, channels)
        self.to_qkv = nn.Linear(channels, 3 * channels)
        self.to_out = nn.Linear(channels, channels)

    def forward(self, x: ts.Tensor) -> ts.Tensor:
        tokens = self.group_norm(x).flatten(2).transpose(1, 2)
        qkv = self.to_qkv(tokens).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        tokens = ts.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        result: ts.Tensor = x + self.to_out(tokens).transpose(1, 2).reshape(x.shape)
        return result


class UNet(nn.Module):
    def __init__(self, channels: int = 3, width: int = 32) -> None:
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

    def forward(self, sample: ts.Tensor, timesteps: ts.Tensor) -> ts.Tensor:
        time = self.time_embedding(timesteps)
        x = self.conv_in(sample)
        skips = []
        for block, downsample in zip(self.down_blocks, self.downsamplers, strict=True):
            x = block(x, time)
            skips.append(x)
            x = downsample(ts.pad(x, (0, 1, 0, 1)))
        x = self.mid_attention(self.mid_block(x, time))
        for block, upsample in zip(self.up_blocks, self.upsamplers, strict=True):
            x = block(ts.cat([upsample(x), skips.pop()], axis=1), time)
        result: ts.Tensor = self.out(x)
        return result


def main() -> None:
    model = UNet()
    optimizer = ts.optim.AdamW(model.parameters(), lr=1e-3)
    alphas_cumprod = ts.cumprod(1 - ts.linspace(1e-4, 0.02, 1000), axis=0)

    @ts.compile
    def step() -> ts.Tensor:
        clean = ts.sin(ts.rand((8, 3, 1, 1)) * ts.arange(16)).expand(8, 3, 16, 16)
        noise = ts.randn_like(clean)
        timesteps = ts.randint(0, 1000, (8,))
        alpha = alphas_cumprod[timesteps].view(-1, 1, 1, 1)
        noisy = alpha.sqrt() * clean + (1 - alpha).sqrt() * noise
        loss = ts.mse_loss(model(noisy, timesteps), noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    for number in range(51):
        loss = step()
        if number % 10 == 0:
            print(f"step {number}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
