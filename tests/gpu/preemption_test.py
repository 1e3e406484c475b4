"""Preemption beside other workers, judged by programs that time themselves. Needs PyTorch."""

import sys
import unittest

from loads import (
    built_in_small,
    native_answer,
    rate_during,
    rates,
    request,
    serve,
    summary,
    train,
    training_alone,
    warm,
)
from node import PROGRAMS, NodeTest, Process, ask, coordinator, gpuctl, named, worker


def granted(name):
    return named(ask("status"), name)["granted"]


class PreemptionTest(NodeTest):
    def test_a_server_that_is_always_busy_leaves_bulk_its_share(self):
        rate_alone = training_alone("flat")
        self.keep(coordinator())
        server = self.keep(worker("server", "--class realtime", serve("decoder")))
        bulk = self.keep(worker("bulk", "--class bulk", train("flat")))
        bulk.await_lines(5)
        request(server, jobs=2500)
        answer = request(server, jobs=3000)
        share = rate_during(answer, [bulk]) / rate_alone
        print(gpuctl("status", "--verbose"))
        print(f"bulk kept {share:.1%}; a token's p50 and p99: {summary(answer)} us")
        self.assertTrue(granted("server")["preempts"])
        self.assertGreaterEqual(share, 0.1)

    def test_two_bulk_contexts_take_turns(self):
        rate_alone = training_alone("flat")
        self.keep(coordinator())
        bulk = [self.keep(worker(name, "--class bulk --mps off", train("flat"))) for name in "ab"]
        rates(bulk, 0.1)
        command = ["gpu_timed_program", "wide", 500]
        answer = native_answer(self.keep(worker("wide", "--class realtime", command)))
        kept = [rate_during(answer, [one]) / rate_alone for one in bulk]
        print(f"they kept {kept[0]:.1%} + {kept[1]:.1%}; p50 and p99: {summary(answer)} us")
        self.assertGreaterEqual(sum(kept), 0.85)
        self.assertGreaterEqual(min(kept), 0.3)
        self.assertLess(summary(answer)[1], 1000)

    def test_bulk_beside_a_server_has_the_whole_gpu_and_gets_the_same_bits(self):
        command = [sys.executable, PROGRAMS / "digests.py"]
        bare = self.keep(Process(command)).finish()
        self.keep(coordinator())
        self.keep(worker("server", "--class realtime", serve("resnet")))
        self.assertEqual(self.keep(worker("bulk", "--class bulk", command)).finish(), bare)

    def test_a_server_that_starts_later_makes_a_small_worker_wait_for_no_switch(self):
        self.keep(coordinator())
        self.keep(worker("first", "--class realtime --period 1s --cpus 0 --reserve 2sm"))
        warm(self.keep(worker("bulk", "--class bulk", train("products"))))
        found = {"no server": built_in_small(4000)["p99_us"]}
        for options in ("--preempt off", ""):
            command = [*serve("resnet"), "--forever"]
            with worker("server", f"--class realtime {options}", command) as server:
                server.await_lines(5)
                found[options or "default"] = built_in_small(4000)["p99_us"]
                self.assertFalse(granted("server")["preempts"])
        print(f"the small worker's p99 in us, by the server's flags: {found}")
        self.assertLess(found["default"], 1.1 * found["--preempt off"])
        switch_us = ask("status")["devices"][0]["switch_us"]
        self.assertLess(found["default"] - found["no server"], switch_us / 2)

    def test_realtime_workers_wait_for_one_another_no_longer_than_admission_says(self):
        self.keep(coordinator())
        self.keep(worker("bulk", "--class bulk", train("flat"))).await_lines(5)
        for options in ("--preempt on", "--preempt off"):
            with (
                worker(
                    "small", f"--class realtime {options}", ["gpu_timed_program", "small", 2000]
                ) as small,
                worker(
                    "other", "--class realtime --preempt on", ["gpu_timed_program", "wide", 400]
                ) as other,
            ):
                times = summary(native_answer(small)), summary(native_answer(other))
                print(f"small with {options}, and wide: p50 and p99 {times} us")
                self.assertIn("wait", other.log())
                self.assertLess(times[0][1], 2500)


if __name__ == "__main__":
    unittest.main()
