"""PyTorch training that marks its steps, so that reports count those.

gpuworker --class bulk -- python examples/training.py
"""

import gpulane
import torch

model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 1))
optimizer = torch.optim.Adam(model.cuda().parameters())
inputs = torch.randn(8192, 1024, device="cuda")

for step in range(200):
    with gpulane.Job(torch.cuda.current_stream(), "step") as job:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), inputs[:, :1])
        loss.backward()
        optimizer.step()
    if step % 50 == 49:
        times = job.wait()
        print(
            f"loss {loss.item():.4f}; a step takes {(times.end_ns - times.start_ns) / 1e6:.1f} ms"
        )
