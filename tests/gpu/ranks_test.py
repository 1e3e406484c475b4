"""Data-parallel PyTorch with real NCCL, as one bulk worker. SeveralGpusTest needs two GPUs."""

import functools
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import loads
from node import PROGRAMS, NodeTest, Process, ask, coordinator, named, worker

GPUS = len(subprocess.check_output(["nvidia-smi", "--list-gpus"]).splitlines())


def torchrun(steps, *options):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    return [*launcher, "--master-addr", "127.0.0.1", PROGRAMS / "repeatable.py", steps, *options]


@functools.cache
def losses_bare(gpus):
    with Process(torchrun(300), CUDA_VISIBLE_DEVICES=gpus) as bare:
        return loads.results(bare.finish()[:-1])


class RanksTest(NodeTest):
    def train_beside_a_server(self, gpus):
        expected = losses_bare(gpus)
        _, (_, solo_us) = loads.serving_alone("resnet", 2000)[None]
        self.keep(coordinator("--device", gpus))
        server = self.keep(worker("server", "--class realtime --device 0", loads.serve("resnet")))
        server.await_lines(1)
        enough = Path(self.keep(tempfile.TemporaryDirectory()), "enough")
        command = torchrun(100_000, "--until", enough)
        trainer = self.keep(worker("train", f"--class bulk --device {gpus}", command))
        self.addCleanup(enough.touch)
        # The steps whose losses are compared have both the server's jobs and the pause among them.
        trainer.await_lines(5)
        loads.request(server, jobs=50)
        ask("pause", "train", "--for", "3s")
        time.sleep(0.5)
        paused_at = len(trainer.lines())
        time.sleep(1)
        self.assertEqual(len(trainer.lines()), paused_at)
        self.assertLess(paused_at, 250)
        trainer.await_lines(paused_at + 1)
        p50_us, p99_us = loads.summary(loads.request(server, jobs=6000))
        trainer.await_lines(300)
        enough.touch()
        lines = trainer.finish()
        print(f"{len(lines) - 1} steps; the server's p99 is {p99_us / solo_us:.2f}x its p99 alone")
        print(f"Its median is {p50_us:.0f} us, its p99 {p99_us:.0f} us, and alone {solo_us:.0f} us")
        self.assertEqual(loads.results(lines[:300]), expected)
        self.assertLess(p99_us, 1.5 * solo_us)


class OneGpuTest(RanksTest):
    def test_two_ranks_train_for_a_minute_beside_a_server_and_survive_a_pause(self):
        self.train_beside_a_server("0")

    def test_two_ranks_finish_outside_mps(self):
        expected = losses_bare("0")[:10]
        self.keep(coordinator())
        trainer = self.keep(worker("train", "--class bulk --mps off", torchrun(10)))
        self.assertEqual(loads.results(trainer.finish()[:-1]), expected)


@unittest.skipIf(GPUS < 2, "this node has one GPU")
class SeveralGpusTest(RanksTest):
    def test_a_rank_on_each_gpu_trains_beside_a_server_and_survives_a_pause(self):
        self.train_beside_a_server("0,1")
        parts = named(ask("report"), "train")["devices"]
        self.assertEqual([int(part["launches"]) > 0 for part in parts], [True, True])

    def test_two_workers_take_turns_on_both_gpus(self):
        expected = losses_bare("0,1")[:200]
        self.keep(coordinator("--device", "0,1"))
        options = "--class bulk --gpus 2 --limit 100%"
        ports = [{"PET_MASTER_PORT": str(29500 + os.getpid() % 1000 + i)} for i in range(2)]
        trainers = [
            self.keep(worker(f"train-{i}", options, torchrun(200), **port))
            for i, port in enumerate(ports)
        ]
        for trainer in trainers:
            self.assertEqual(loads.results(trainer.finish()[:-1]), expected)

    def test_one_process_finds_its_gpus_in_the_order_given(self):
        self.keep(coordinator("--device", "0,1"))
        program = (
            "import torch\n"
            "for i in range(torch.cuda.device_count()):\n"
            "    assert torch.ones(8, device=i).sum().item() == 8\n"
            "    print(f'GPU-{torch.cuda.get_device_properties(i).uuid}')"
        )
        both = self.keep(
            worker("both", "--class bulk --device 1,0", [sys.executable, "-c", program])
        )
        self.assertEqual(both.finish(), [gpu["uuid"] for gpu in reversed(ask("status")["devices"])])


if __name__ == "__main__":
    unittest.main()
