"""A bulk load: trains until it is stopped, and prints the time at which each step ended."""

import argparse
import time
from collections.abc import Callable

import torch

Task = tuple[torch.nn.Module, Callable[[], torch.Tensor]]


def transformer() -> Task:
    layer = torch.nn.TransformerEncoderLayer(2048, 16, 8192, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False).bfloat16()
    tokens = torch.randn(16, 1024, 2048, dtype=torch.bfloat16)
    target = torch.randn_like(tokens)
    return model, lambda: torch.nn.functional.mse_loss(model(tokens), target)


def resnet() -> Task:
    import torchvision

    model = torchvision.models.resnet50().to(memory_format=torch.channels_last)
    images = torch.randn(128, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (128,))

    def loss() -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            return torch.nn.functional.cross_entropy(model(images), labels)

    return model, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["transformer", "resnet"])
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()
    with torch.device("cuda"):
        model, loss = {"transformer": transformer, "resnet": resnet}[arguments.model]()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    previous = torch.cuda.Event()
    end = time.monotonic() + arguments.seconds
    while time.monotonic() < end:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        # One step stays queued, so that the GPU never waits for the host.
        done = torch.cuda.Event()
        done.record()
        previous.synchronize()
        previous = done
        print(time.monotonic_ns(), flush=True)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
