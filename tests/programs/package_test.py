"""The Python package, on the fake driver. library_test.cc runs it."""

import os
import time
import unittest
from types import SimpleNamespace

import gpulane


class PackageTest(unittest.TestCase):
    def test_each_kind_of_stream_gives_times_in_order(self):
        with gpulane.Stream() as stream:
            as_torch = SimpleNamespace(cuda_stream=stream.handle)
            as_cupy = SimpleNamespace(ptr=stream.handle)
            for kind in (stream, stream.handle, as_torch, as_cupy, 0, gpulane.HOST):
                due_ns = time.monotonic_ns()
                gpulane.announce(due_ns)
                with gpulane.Job(kind, "é", due_ns) as job:
                    self.assertIsNone(job.query())
                times = job.wait("yield")
                self.assertEqual(times.queued_ns, due_ns)
                self.assertEqual(list(times[:5]), sorted(times[:5]))
                self.assertEqual(job.query(), times)
        self.assertRaisesRegex(ValueError, "closed", gpulane.Job, stream)

    def test_it_knows_whether_it_is_protected(self):
        self.assertEqual(gpulane.is_protected(), "GPULANE_CHANNEL" in os.environ)
        if not gpulane.is_protected():
            self.assertRaisesRegex(
                gpulane.UnprotectedError, "gpuworker", gpulane.require_protection
            )

    def test_mistakes_name_the_remedy(self):
        self.assertRaisesRegex(TypeError, "monotonic_ns", gpulane.announce, time.monotonic())
        self.assertRaisesRegex(ValueError, "monotonic_ns", gpulane.announce, time.time_ns())
        self.assertRaisesRegex(TypeError, "not a stream", gpulane.Job, "cuda:0")


if __name__ == "__main__":
    unittest.main()
