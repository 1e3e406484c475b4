"""Objectives, judged by the example server's own log. Needs what examples/server.py needs."""

import json
import socket
import sys
import time
import unittest
from pathlib import Path

from loads import train, training_alone
from node import NodeTest, Process, ask, coordinator, named, percentile
from node import steps_per_second as steps
from node import worker as start_worker

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
with socket.create_server(("127.0.0.1", 0)) as probe:
    PORT = probe.getsockname()[1]
SERVER = [sys.executable, EXAMPLES / "server.py", "--log", "--port", PORT]


def load(server, rate, seconds):
    """Returns when it began and ended, the generator's p99 in ms, and the server's own times."""
    began_ns = time.monotonic_ns()
    command = [sys.executable, EXAMPLES / "load.py", "--port", PORT, "--rate", rate]
    with Process([*command, "--seconds", seconds]) as generator:
        p99_ms = json.loads(generator.finish()[0])["p99_ms"]
    log = [[int(word) for word in line.split()] for line in server.lines()[1:]]
    return (began_ns, time.monotonic_ns()), p99_ms, [entry for entry in log if entry[0] > began_ns]


def share_over(log, bound_ms):
    return sum(ns > bound_ms * 1e6 for _, ns in log) / len(log)


class ObjectivesTest(NodeTest):
    @classmethod
    def setUpClass(cls):
        with Process(SERVER) as server:
            server.await_lines(1)
            median_ns = percentile([ns for _, ns in load(server, 20, 2)[2]], 0.5)
            cls.rate = 0.1 * 1e9 / median_ns
            assert cls.rate > 5, f"a request takes {median_ns / 1e6} ms, too long for this load"
            _, p99_ms, log = load(server, cls.rate, 25)
            doubled = load(server, 2 * cls.rate, 15)[2]
        cls.solo_ms = percentile([ns for _, ns in log], 0.99) / 1e6
        cls.doubled_alone = share_over(doubled, 2 * cls.solo_ms)
        cls.solo_steps = training_alone("transformer")
        print(f"alone: {cls.rate:.0f}/s; p99 {cls.solo_ms:.2f} ms, {p99_ms} at the generator")

    def serve(self, factor, record=False, seconds=35):
        self.bound_ms = round(factor * self.solo_ms, 2)
        self.keep(coordinator())
        source = "" if record else f"--latency-from http://127.0.0.1:{PORT}/metrics"
        command = [*SERVER, "--edge", self.bound_ms, *(["--record"] if record else [])]
        options = f"--class realtime --slo p99<{self.bound_ms}ms {source}"
        self.server = self.keep(start_worker("server", options, command))
        self.trainer = self.keep(start_worker("train", "--class bulk", train("transformer")))
        self.server.await_lines(1)
        self.trainer.await_lines(10)

        span, p99_ms, log = load(self.server, self.rate, seconds)
        time.sleep(1)
        objective = named(ask("report"), "server")["objectives"][0]
        kept = steps(self.trainer, *span) / self.solo_steps
        print(f"{factor}x: generator's p99 {p99_ms} ms; training {kept:.1%}; {objective}")
        self.assertAlmostEqual(objective["over_share"], share_over(log, self.bound_ms), delta=0.01)
        return objective, kept

    def test_twice_the_solo_p99_is_met_cheaply_and_again_soon_after_the_load_doubles(self):
        objective, kept = self.serve(2)
        (began_ns, _), _, log = load(self.server, 2 * self.rate, 15)
        for begin, end in (3, 7), (3, 16):
            stretch = [entry for entry in log if begin < (entry[0] - began_ns) / 1e9 < end]
            late = share_over(stretch, self.bound_ms)
            print(
                f"{begin} to {end} s after the load doubled, {late:.2%} of {len(stretch)} were over"
            )
            with self.subTest(end=end):
                self.assertLessEqual(late, 0.01, f"alone, {self.doubled_alone:.2%} were over")
        self.assertEqual(objective["state"], "MET")
        self.assertGreaterEqual(kept, 0.88)

    def test_a_tight_objective_is_met_with_the_library_as_the_source(self):
        self.assertEqual(self.serve(1.3, record=True)[0]["state"], "MET")

    def test_one_that_the_server_misses_alone_is_not_put_down_to_sharing(self):
        objective, kept = self.serve(0.5)
        self.assertEqual(objective["cause"], "NOT_SHARING")
        self.assertGreaterEqual(kept, 0.8)

    def test_the_library_counts_misses_as_the_server_does(self):
        self.assertGreater(self.serve(0.5, record=True, seconds=8)[0]["over_share"], 0.05)


if __name__ == "__main__":
    unittest.main()
