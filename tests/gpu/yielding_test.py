"""Pauses, limits, weights, the queue and parking, judged by unmodified PyTorch programs."""

import sys
import tempfile
import time
import unittest
from pathlib import Path

import loads
from node import PROGRAMS, NodeTest, Process, ask, await_ready, coordinator, named, wait_for, worker


def repeatable(steps, *options):
    return [sys.executable, PROGRAMS / "repeatable.py", steps, *options]


def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


class YieldingTest(NodeTest):
    def trainer(self, name, options=""):
        return self.keep(worker(name, f"--class bulk {options}", loads.train("transformer")))

    def test_a_pause_is_prompt_and_leaves_the_server_alone(self):
        _, (_, solo_us) = loads.serving_alone("resnet", 2000)[None]
        step_s = 1 / loads.training_alone("transformer")
        self.keep(coordinator())
        server = self.keep(worker("server", "--class realtime", loads.serve("resnet")))
        trainer = self.trainer("train")
        server.await_lines(1)
        loads.warm(trainer)
        asked_ns = time.monotonic_ns()
        ask("pause", "train")
        answered_ns = time.monotonic_ns()
        steps = len(trainer.lines())
        _, paused_us = loads.summary(loads.request(server, jobs=1000))
        ran_on_s = (int(trainer.lines()[-1]) - asked_ns) / 1e9
        print(
            f"pause: its last step ended after {ran_on_s:.3f} s, with steps of {step_s:.3f} s; "
            f"gpuctl answered after {(answered_ns - asked_ns) / 1e9:.3f} s; "
            f"the server's p99 is {paused_us / solo_us:.3f}x"
        )
        self.assertLessEqual(len(trainer.lines()), steps + 1)
        with self.subTest("prompt"):
            self.assertLess(ran_on_s, 2 * step_s + 0.1)  # It keeps up to two steps queued.
        with self.subTest("the server is as if alone"):
            self.assertLess(paused_us, 1.05 * solo_us)
        ask("resume", "train")
        trainer.await_lines(steps + 5)

    def test_pausing_and_parking_change_no_bit(self):
        with Process(repeatable(400)) as bare:
            expected = loads.results(bare.finish())
        self.keep(coordinator())
        for options, pause in (
            ("--limit 100%", []),
            ("--evict park --limit 100%", ["--free-memory"]),
        ):
            with worker("train", f"--class bulk {options}", repeatable(400)) as trainer:
                for step in (20, 150):
                    trainer.await_lines(step)
                    ask("pause", "train", *pause)
                    time.sleep(0.5)
                    self.assertLess(len(trainer.lines()), 400)
                    ask("resume", "train")
                self.assertEqual(loads.results(trainer.finish()), expected)

    def test_weights_divide_the_time(self):
        alone = loads.training_alone("transformer")
        self.keep(coordinator())
        trainers = [self.trainer(f"w{n}", f"--weight {n} --limit 100%") for n in (3, 1)]
        loads.warm(*trainers)
        heavy, light = loads.rates(trainers, 12)
        print(f"weights: {heavy / light:.2f} : 1, {(heavy + light) / alone:.1%} in sum")
        self.assertAlmostEqual(heavy / light, 3, delta=0.3)
        self.assertGreater(heavy + light, 0.92 * alone)

    def test_a_live_limit(self):
        alone = loads.training_alone("transformer")
        self.keep(coordinator())
        trainer = self.trainer("train")
        loads.warm(trainer)
        ask("set", "train", "--limit", "25%")
        time.sleep(1)
        # Whole steps are counted, so the first stretch has to hold several.
        parts = [loads.rates([trainer], seconds)[0] / alone for seconds in (3, 6)]
        print(f"--limit 25%: {parts[0]:.1%} from the second second, and then {parts[1]:.1%}")
        for part in parts:
            self.assertAlmostEqual(part, 0.25, delta=0.05)

    def test_a_server_evicts_a_trainer_which_then_goes_on(self):
        self.keep(coordinator())
        enough = Path(self.keep(tempfile.TemporaryDirectory()), "enough")
        command = repeatable(100_000, "--hold-gib", 50, "--until", enough)
        trainer = self.keep(worker("train", "--class bulk --evict park", command))
        trainer.await_lines(20)
        began = time.monotonic()
        options = "--class realtime --reserve-memory 40G"
        with worker("server", options, loads.serve("resnet")) as server:
            admitted_s = time.monotonic() - began
            self.assertEqual(named(ask("status"), "train")["state"], "PARKED")
            loads.request(server, jobs=50)
            steps = len(trainer.lines())
            server.finish()
        back_s = timed(lambda: trainer.await_lines(steps + 2))
        print(f"50 GiB: the server was admitted in {admitted_s:.1f} s; back in {back_s:.1f} s")
        enough.touch()
        trainer.finish()  # It checks what it has held.

    def test_six_jobs_keep_their_order_through_a_restart(self):
        first = self.keep(coordinator())
        names = [f"job-{i}" for i in range(6)]
        jobs = []
        for name in names:
            options = ["--class", "bulk", "--name", name, "--memory", "30G", "--wait-for-room"]
            jobs.append(self.keep(Process(["gpuworker", *options, "--", *repeatable(100)])))
            wait_for(lambda name=name: named(ask("status"), name), name)
        self.assertEqual(sum(one["queue_place"] > 0 for one in ask("status")["workers"]), 4)
        first.popen.kill()
        first.popen.wait()
        await_ready(self.keep(Process(first.command)))
        self.addCleanup(ask, "shutdown")
        for job in jobs:
            self.assertEqual(len(job.finish()), 101)
        events = ask("events")["events"]
        self.assertEqual([e["worker"] for e in events if e["kind"] == "JOINED"], names)


if __name__ == "__main__":
    unittest.main()
