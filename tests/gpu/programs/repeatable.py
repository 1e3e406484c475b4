"""Trains a small model the same way every time, alone or under torchrun.

Rank 0 prints the time and the loss of each step, and at the end a digest of the weights.
"""

import argparse
import datetime
import hashlib
import os
import time

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("steps", type=int)
parser.add_argument("--hold-gib", type=int, default=0, help="more GPU memory to keep filled")
parser.add_argument("--until", help="end sooner, once this file exists")
arguments = parser.parse_args()

rank = int(os.environ.get("RANK", 0))
ranks = int(os.environ.get("WORLD_SIZE", 1))
if ranks > torch.cuda.device_count():
    # NCCL takes two ranks on one GPU only if they seem to be on two hosts.
    os.environ["NCCL_HOSTID"] = f"host-{rank}"
    os.environ["NCCL_NET"], os.environ["NCCL_SOCKET_IFNAME"] = "Socket", "lo"
    os.environ["NCCL_P2P_DISABLE"] = os.environ["NCCL_SHM_DISABLE"] = "1"
torch.cuda.set_device(rank % torch.cuda.device_count())
torch.use_deterministic_algorithms(True)
torch.manual_seed(1)
model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4))).cuda()
if ranks > 1:
    dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=20))
    model = torch.nn.parallel.DistributedDataParallel(model)
torch.manual_seed(2 + rank)
batch = torch.randn(32768, 1024).cuda()
held = [
    torch.full((1 << 28,), i, device="cuda", dtype=torch.int32) for i in range(arguments.hold_gib)
]
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

for _ in range(arguments.steps):
    optimizer.zero_grad()
    loss = (model(batch) - batch).square().mean()
    loss.backward()
    optimizer.step()
    value = loss.item()
    if rank == 0:
        print(time.monotonic_ns(), value.hex(), flush=True)
    if arguments.until:
        ends = torch.tensor(int(os.path.exists(arguments.until)), device="cuda")
        if ranks > 1:
            dist.all_reduce(ends)
        if ends.item():
            break

assert all(bool((block == i).all()) for i, block in enumerate(held))
if rank == 0:
    weights = b"".join(p.detach().cpu().numpy().tobytes() for p in model.parameters())
    print(time.monotonic_ns(), hashlib.sha1(weights).hexdigest(), flush=True)
if ranks > 1:
    dist.destroy_process_group()
