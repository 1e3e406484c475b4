"""A realtime load. It prints "ready", then serves a number of jobs for each line that it reads.

A line is JSON with the arguments of `infer` or `decode`. The answer is a line of JSON with the
jobs' latencies, which are timed on the host from when each was due. With --forever it reads
nothing, and prints each latency as it goes.
"""

import argparse
import json
import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

Step = Callable[[], object]


def captured(step: Step) -> torch.cuda.CUDAGraph:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph


def resnet(keep: list[object], folded: bool = False) -> Step:
    """Folding moves each batch normalisation into the convolution before it."""
    import torchvision

    model = torchvision.models.resnet50().half().eval().to(memory_format=torch.channels_last)
    if folded:
        from torch.fx.experimental.optimization import fuse

        model = fuse(model).to(memory_format=torch.channels_last)
    image = torch.randn(1, 3, 224, 224).half().contiguous(memory_format=torch.channels_last)
    keep += [model, image]
    return lambda: model(image)


def decoder(keep: list[object]) -> Step:
    layers, width, heads, context, vocabulary = 12, 2048, 16, 1024, 32000

    def weight(*shape: int) -> torch.Tensor:
        return torch.randn(*shape, dtype=torch.bfloat16) / shape[-1] ** 0.5

    shapes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    blocks = [[weight(*shape) for shape in shapes] for _ in range(layers)]
    caches = weight(layers, 2, 1, heads, context, width // heads)
    embedding = weight(vocabulary, width)
    token = torch.zeros(1, dtype=torch.long)
    f = torch.nn.functional

    def step() -> None:
        x = embedding[token]
        for (qkv, out, up, down), cache in zip(blocks, caches, strict=True):
            parts = f.linear(f.rms_norm(x, (width,)), qkv).view(3, 1, heads, 1, -1)
            cache[:, :, :, -1:] = parts[1:]
            x = x + f.linear(f.scaled_dot_product_attention(parts[0], *cache).view(1, -1), out)
            x = x + f.linear(f.gelu(f.linear(f.rms_norm(x, (width,)), up)), down)
        token.copy_(f.linear(x, embedding).argmax(-1))

    keep.append(step)
    return step


def wait_until(due_ns: int) -> None:
    while time.monotonic_ns() < due_ns:
        pass


def infer(
    graph: torch.cuda.CUDAGraph, jobs: int, announce: bool = False, give_up_ms: float = math.inf
) -> Iterator[int]:
    """A job every 10 ms +- 50%, on time or not, until one takes longer than `give_up_ms`."""
    if announce:
        import gpulane
    gaps = random.Random(1)
    stream = torch.cuda.current_stream()
    due_ns = time.monotonic_ns()
    for _ in range(jobs):
        due_ns += gaps.randint(5_000_000, 15_000_000)
        if announce:
            gpulane.announce(due_ns)
        wait_until(due_ns)
        graph.replay()
        stream.synchronize()
        latency_ns = time.monotonic_ns() - due_ns
        yield latency_ns
        if latency_ns > give_up_ms * 1e6:
            return


def decode(graph: torch.cuda.CUDAGraph, jobs: int, pause_us: float = 0) -> Iterator[int]:
    """Answers of 32 tokens, with a pause after each. A token is due when the last has come."""
    stream = torch.cuda.current_stream()
    due_ns = time.monotonic_ns()
    for job in range(jobs):
        if job % 32 == 0:
            due_ns += int(pause_us * 1000)
            wait_until(due_ns)
        graph.replay()
        stream.synchronize()
        now_ns = time.monotonic_ns()
        yield now_ns - due_ns
        due_ns = now_ns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["resnet", "folded-resnet", "decoder"])
    parser.add_argument("--forever", action="store_true")
    arguments = parser.parse_args()
    decoding = arguments.model == "decoder"
    serve: Any = decode if decoding else infer
    keep: list[object] = []  # A graph does not own the tensors that it reads.
    with torch.no_grad(), torch.device("cuda"):
        step = decoder(keep) if decoding else resnet(keep, arguments.model == "folded-resnet")
        graph = captured(step)
    for _ in range(20):
        graph.replay()
        torch.cuda.synchronize()
    print("ready", flush=True)
    if arguments.forever:
        for latency_ns in serve(graph, sys.maxsize):
            print(f"latency {latency_ns} ns", flush=True)
    for line in sys.stdin:
        begin_ns = time.monotonic_ns()
        latencies = list(serve(graph, **json.loads(line)))
        answer = {"begin_ns": begin_ns, "end_ns": time.monotonic_ns(), "latencies_ns": latencies}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
