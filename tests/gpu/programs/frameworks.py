"""Computes something with one framework, from a fixed seed, and prints the results as JSON."""

import json
import sys


def trained(wrap=lambda model: model, batches=None):
    import torch

    torch.manual_seed(0)
    nn = torch.nn
    layers = [
        nn.Conv2d(3, 64, 3),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.Flatten(2),
        nn.Linear(900, 256),
    ]
    model = nn.Sequential(*layers, nn.TransformerEncoderLayer(256, 4, 512, 0.0, batch_first=True))
    optimizer = torch.optim.SGD(model.cuda().parameters(), lr=0.01)
    run = wrap(model)
    losses = []
    for batch in batches or [torch.randn(64, 3, 32, 32)] * 20:
        optimizer.zero_grad()
        loss = (run(batch.cuda(non_blocking=True)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def eager():
    import torch

    losses = trained()
    # Large enough for cuBLAS to choose thread block clusters.
    # PyTorch's random numbers on the GPU depend on the number of SMs, so these are the CPU's.
    matrix = torch.randn(2048, 2048).cuda().bfloat16().repeat(4, 4)
    solved = torch.linalg.solve(matrix[:512, :512].double(), matrix[0, :512].double())
    spectrum = torch.fft.fft(matrix[0].float())
    return losses + [x.abs().float().mean().item() for x in (matrix @ matrix, solved, spectrum)]


def graphs():
    import torch

    sample = (torch.zeros(64, 3, 32, 32, device="cuda"),)
    return trained(lambda model: torch.cuda.make_graphed_callables(model, sample))


def compiled():
    import torch

    torch.manual_seed(0)
    function = torch.compile(
        lambda x: (x @ x).sin().softmax(-1).square().sum(), mode="reduce-overhead"
    )
    return [function(torch.randn(256, 256, device="cuda")).item() for _ in range(5)]


def dataloader():
    import torch

    torch.manual_seed(0)
    torch.zeros(1, device="cuda")  # So that the workers fork from a process that uses the GPU.
    data = torch.randn(1280, 3, 32, 32)
    return trained(batches=torch.utils.data.DataLoader(data, 64, num_workers=2, pin_memory=True))


def jax():
    import jax

    assert jax.default_backend() == "gpu"
    x = jax.random.normal(jax.random.key(0), (1024, 1024))
    loss = jax.jit(jax.value_and_grad(lambda w: (jax.numpy.tanh(x @ w) ** 2).mean()))
    w, losses = x / 32, []
    for _ in range(10):
        value, gradient = loss(w)
        w -= 10 * gradient
        losses.append(float(value))
    return losses


def cupy():
    import cupy

    # This stream is a blocking one, and the sums rely on its order with the default stream.
    with cupy.cuda.Stream():
        x = cupy.random.default_rng(0).random((4096, 4096), dtype=cupy.float32)
        y = x @ x @ x
    return [float(y.sum()), float(abs(cupy.fft.fft(y)).sum()), float(cupy.sort(y[0])[7])]


def triton():
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # Triton looks for it there.

    @triton.jit
    def double(pointer):
        at = pointer + tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(at, 2 * tl.load(at))

    x = torch.arange(1 << 20, device="cuda", dtype=torch.float64)
    for _ in range(10):
        double[(1024,)](x)
    return [x.sum().item()]


if __name__ == "__main__":
    print(json.dumps({"results": globals()[sys.argv[1]]()}))
