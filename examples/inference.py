"""PyTorch inference on a frame every 10 ms, each announced ahead.

gpuworker --class realtime --deadline 2ms -- python examples/inference.py [--require-protection]
"""

import sys
import time

import gpulane
import torch

stream = torch.cuda.ExternalStream(gpulane.Stream().handle)
if "--require-protection" in sys.argv:
    gpulane.require_protection()

with torch.cuda.stream(stream), torch.inference_mode():
    model = torch.nn.Sequential(*(torch.nn.Conv2d(32, 32, 3) for _ in range(4))).cuda()
    frame = torch.randn(1, 32, 224, 224, device="cuda")
    model(frame)  # The first call loads its kernels.

    latencies_ns = []
    due_ns = time.monotonic_ns()
    for _ in range(200):
        due_ns += 10_000_000
        gpulane.announce(due_ns)
        time.sleep(max(0, due_ns - time.monotonic_ns()) / 1e9)
        with gpulane.Job(stream, "frame", due_ns) as job:
            model(frame)
        times = job.wait()
        latencies_ns.append(times.observed_ns - times.queued_ns)

print(f"median latency {sorted(latencies_ns)[100] / 1e3:.0f} us;", end=" ")
print("protected" if gpulane.is_protected() else "not protected")
