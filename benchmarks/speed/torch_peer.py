"""VGG32 and its two training steps in idiomatic PyTorch."""

import itertools
import math
import os

import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision import transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build_vgg32(variant: str) -> nn.Module:
    layers, widths = [], (3, 64, 64, 128, 128, 128, 128, 128, 128, 128)
    for index, (in_channels, out_channels) in enumerate(itertools.pairwise(widths)):
        if variant == "arpl" and index % 3 == 0:
            layers.append(nn.Dropout2d(0.2))
        stride = 2 if index % 3 == 2 else 1
        convolution = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        nn.init.normal_(convolution.weight, std=0.05)
        activation = nn.LeakyReLU(0.2, True) if variant == "arpl" else nn.ReLU(True)
        layers += [convolution, nn.BatchNorm2d(out_channels), activation]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Trainer:
    """`tuned` adds channels-last memory, bfloat16 and cuDNN's search for the best kernels."""

    def __init__(self, network: nn.Module, tuned: bool) -> None:
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        self.network = network.to(DEVICE, memory_format=self.layout)
        self.tuned = tuned

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        torch.backends.cudnn.benchmark = self.tuned
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.tuned):
            return self.network(images.contiguous(memory_format=self.layout)).float()

    def train(self, steps: int) -> float:
        total = torch.zeros((), device=DEVICE)
        for batch in itertools.islice(self.batches, steps):
            loss = self.compute_loss(*(tensor.to(DEVICE, non_blocking=True) for tensor in batch))
            loss.backward()
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()
            total += loss.detach()
        return total.item() / steps


class SoftmaxTrainer(Trainer):
    """Cross-entropy on images that are already in memory, without augmentation."""

    def __init__(self, images, labels, learning_rate: float, tuned: bool) -> None:
        super().__init__(nn.Sequential(build_vgg32("arpl"), nn.Linear(128, 10, bias=False)), tuned)
        images, labels = torch.tensor(images).permute(0, 3, 1, 2) / 255, torch.tensor(labels).long()
        self.batches = itertools.cycle(zip(images.split(128), labels.split(128), strict=True))
        self.optimizers = [
            torch.optim.SGD(self.network.parameters(), learning_rate, 0.9, weight_decay=1e-4)
        ]

    def compute_loss(self, images, labels):
        return functional.cross_entropy(self.forward(images), labels)


class TwoViewDataset(torch.utils.data.Dataset):
    def __init__(self, images, labels) -> None:
        self.images, self.labels = images, labels
        pixels = images.reshape(-1, 3) / 255
        self.augment = transforms.Compose(
            [
                transforms.RandAugment(num_ops=1, magnitude=5),
                transforms.RandomCrop(32, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(pixels.mean(axis=0), pixels.std(axis=0)),
            ]
        )

    def __getitem__(self, index: int):
        image = Image.fromarray(self.images[index])
        return self.augment(image), self.augment(image), int(self.labels[index])


class SphorTrainer(Trainer):
    """The first stage of SpHOR, fed by a DataLoader with one worker per core."""

    def __init__(self, images, labels, learning_rate: float, tuned: bool) -> None:
        super().__init__(nn.Sequential(build_vgg32("sphor"), nn.Linear(128, 128)), tuned)
        loader = torch.utils.data.DataLoader(
            TwoViewDataset(images, labels),
            batch_size=128,
            sampler=torch.utils.data.RandomSampler(range(len(labels)), num_samples=10**7),
            num_workers=len(os.sched_getaffinity(0)),
            pin_memory=tuned and DEVICE == "cuda",
        )
        self.batches = iter(loader)
        with torch.no_grad():  # The prototypes start at the class means of one batch.
            views, _, classes = (tensor.to(DEVICE) for tensor in next(self.batches))
            self.network.eval()
            sums = functional.one_hot(classes, 10).T.float() @ self.forward(views)
            self.network.train()
        self.prototypes = functional.normalize(sums).requires_grad_()
        self.optimizers = [
            torch.optim.SGD(
                self.network.parameters(), learning_rate, 0.9, weight_decay=1e-4, nesterov=True
            ),
            torch.optim.Adam([self.prototypes], 1e-3),
        ]

    def compute_loss(self, first_view, second_view, labels):
        targets = functional.one_hot(labels, 10) * (0.9 - 0.1 / 9) + 0.1 / 9
        images, targets = torch.cat([first_view, second_view]), targets.repeat(2, 1)
        mix_weight, order = torch.rand(()).item(), torch.randperm(len(labels), device=DEVICE)
        permutation = torch.cat([order, order + len(labels)])
        mixed, mixed_targets = (x.lerp(x[permutation], mix_weight) for x in (images, targets))
        projections = functional.normalize(torch.cat([self.forward(images), self.forward(mixed)]))
        prototypes = functional.normalize(self.prototypes)
        loss = functional.cross_entropy(
            projections @ prototypes.T / 0.1, torch.cat([targets, mixed_targets])
        )
        similarities = prototypes @ prototypes.T / 0.1 - 1e9 * torch.eye(10, device=DEVICE)
        return loss + 0.1 * (similarities.logsumexp(dim=1).mean() - math.log(9))
