"""The PyTorch contenders, on the papers' methods. They get the bare step: one batch on the device, no augmentation.

"thesis" is the stack that the thesis describes: vit-pytorch, float32, eager. "timm" is the fastest that we know:
timm's blocks under `torch.compile`, with bfloat16 where the hardware has it, fused AdamW, and CUDA graphs on a GPU.
"""

import collections
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from experiments.benchmarks.cell import Cell

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = {"vit_micro": (128, 4), "vit_tiny": (192, 12), "vit_small": (384, 12), "vit_base": (768, 12)}


def patch_size(cell: Cell) -> int:
    if cell.backbone == "vit_micro":
        return cell.image_size // 8 if cell.image_size > 128 else 8
    return 20 if cell.image_size % 20 == 0 else 16


def decoder_width(cell: Cell) -> int:
    return 128 if cell.backbone == "vit_micro" else 512


def encoder(cell: Cell) -> nn.Module:
    """Images -> the class token's features."""
    width, depth = SHAPES[cell.backbone]
    if cell.contender == "thesis":
        import vit_pytorch

        shape = {"image_size": cell.image_size, "patch_size": patch_size(cell), "channels": cell.channels}
        vit = vit_pytorch.ViT(**shape, num_classes=1, dim=width, depth=depth, heads=width // 64, mlp_dim=4 * width)
        vit.mlp_head = nn.Identity()
        return vit
    from timm.models import VisionTransformer

    side, patch = cell.image_size, patch_size(cell)
    return VisionTransformer(
        side, patch, cell.channels, num_classes=0, embed_dim=width, depth=depth, num_heads=width // 64
    )


class TimmAutoencoder(nn.Module):
    def __init__(self, cell: Cell) -> None:
        from timm.models.vision_transformer import Block

        super().__init__()
        (width, depth), self.side, wide = SHAPES[cell.backbone], patch_size(cell), decoder_width(cell)
        count, pixels = (cell.image_size // self.side) ** 2, self.side**2 * cell.channels
        self.masked = int(0.75 * count)
        self.embed, self.widen = nn.Linear(pixels, width), nn.Linear(width, wide)
        self.positions, self.decoder_positions = nn.Embedding(count, width), nn.Embedding(count, wide)
        self.mask_token = nn.Parameter(torch.zeros(wide))
        self.encoder, self.decoder = (
            nn.Sequential(*(Block(size, size // 64, qkv_bias=True) for _ in range(blocks)), nn.LayerNorm(size))
            for size, blocks in ((width, depth), (wide, 2))
        )
        self.to_pixels = nn.Linear(wide, pixels)

    def forward(self, images: Tensor) -> Tensor:
        shuffled, tokens, _ = self.decode(images)
        return functional.mse_loss(self.to_pixels(tokens[:, : self.masked]).float(), shuffled[:, : self.masked])

    def decode(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The patches and the decoder's tokens, both in a random order that begins with the masked, and that order."""
        patches = images.unfold(2, self.side, self.side).unfold(3, self.side, self.side).movedim(1, -1)
        patches = patches.flatten(3).flatten(1, 2)
        order = torch.rand(patches.shape[:2], device=images.device).argsort(dim=1)
        shuffled = patches.take_along_dim(order[..., None], dim=1)
        seen = self.encoder(self.embed(shuffled[:, self.masked :]) + self.positions(order[:, self.masked :]))
        tokens = torch.cat([self.mask_token.expand(len(images), self.masked, -1), self.widen(seen)], dim=1)
        return shuffled, self.decoder(tokens + self.decoder_positions(order)), order


class Peer(nn.Module):
    """(uint8 images, labels) -> the task's loss, or for prediction the probabilities."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self.task, width = cell.task, SHAPES[cell.backbone][0]
        if cell.task == "mae" and cell.contender == "thesis":
            import vit_pytorch

            wide = decoder_width(cell)
            shape = {"decoder_dim": wide, "decoder_depth": 2, "decoder_heads": wide // 64}
            self.autoencoder = vit_pytorch.MAE(encoder=encoder(cell), **shape)
        elif cell.task in ("mae", "contrastive"):
            self.autoencoder = TimmAutoencoder(cell)
        if cell.task != "mae":
            self.encoder = encoder(cell)
            self.head = (
                nn.Sequential(nn.Dropout(0.1), nn.BatchNorm1d(width)) if cell.task == "triplet" else nn.Linear(width, 1)
            )

    def forward(self, pixels: Tensor, labels: Tensor) -> Tensor:
        images = pixels / 255
        if self.task == "mae":
            return self.autoencoder(images)
        if self.task == "contrastive":
            return self.contrastive_loss(images)
        outputs = self.head(self.encoder(images)).float()
        if self.task == "triplet":
            return semi_hard_loss(functional.normalize(outputs), labels)
        if self.task == "predict":
            return outputs.sigmoid()
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], labels.float())

    def contrastive_loss(self, images: Tensor) -> Tensor:
        shuffled, tokens, order = self.autoencoder.decode(images)
        drawn, side = self.autoencoder.to_pixels(tokens).float(), self.autoencoder.side
        count, channels, size, _ = images.shape
        pictures = drawn.detach().take_along_dim(order.argsort(dim=1)[..., None], dim=1)
        pictures = pictures.view(count, size // side, size // side, side, side, channels).permute(0, 5, 1, 3, 2, 4)
        first, second = functional.normalize(self.encoder(torch.cat([images, pictures.reshape(images.shape)]))).chunk(2)
        matches = torch.arange(count, device=images.device)
        return functional.l1_loss(drawn, shuffled) + functional.cross_entropy(
            (first @ second.T).float() / 0.07, matches
        )


def semi_hard_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    distance = (embeddings[:, None] - embeddings).square().sum(dim=2).add(1e-12).sqrt()
    negative = labels[:, None] != labels
    eligible = negative[:, None] & (distance[:, None] > distance[..., None])
    nearest = distance[:, None].masked_fill(~eligible, 4).amin(dim=2)
    mined = torch.where(eligible.any(dim=2), nearest, (distance * negative).amax(dim=1, keepdim=True))
    pairs = (~negative).float() - torch.eye(len(labels), device=labels.device)
    return ((1 + distance - mined).relu() * pairs).sum() / pairs.sum()


def read(cell: Cell) -> None:
    import torchvision

    files = torchvision.datasets.ImageFolder(cell.dataset, loader=torchvision.io.decode_image)
    workers = torch.get_num_threads()
    loader = torch.utils.data.DataLoader(files, cell.batch_size, True, num_workers=workers, persistent_workers=True)
    collections.deque(loader, maxlen=0)
    for _ in cell.turns():
        collections.deque(loader, maxlen=0)


def compiled(peer: Peer) -> Callable[..., Tensor]:
    return torch.compile(peer, mode="reduce-overhead" if DEVICE == "cuda" else None)


def mixed_precision(wanted: bool = True) -> torch.autocast:
    has_bfloat16 = torch.cuda.is_bf16_supported(False) if DEVICE == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(DEVICE, torch.bfloat16, enabled=wanted and has_bfloat16)


def train(cell: Cell) -> None:
    fastest, training = cell.contender == "timm", cell.task != "predict"
    peer = Peer(cell).to(DEVICE).train(training)
    optimizer = torch.optim.AdamW(peer.parameters(), lr=1e-4, fused=fastest or None)
    forward = compiled(peer) if fastest else peer
    shape = (cell.batch_size, cell.channels, cell.image_size, cell.image_size)
    pixels = torch.randint(256, shape, dtype=torch.uint8, device=DEVICE)
    labels = torch.arange(cell.batch_size, device=DEVICE) % 2

    def run(steps: int) -> None:
        for _ in range(steps):
            with mixed_precision(fastest and cell.precision != "float32"), torch.set_grad_enabled(training):
                result = forward(pixels, labels)
            if training:
                result.backward()
                optimizer.step()
                optimizer.zero_grad()
            else:
                result = result.cpu()
        assert result.isfinite().all()

    run(min(cell.steps, 5) if DEVICE == "cuda" else 2)
    for _ in cell.turns():
        run(cell.steps)


if __name__ == "__main__":
    cell = Cell.from_arguments()
    (read if cell.task == "read" else train)(cell)
