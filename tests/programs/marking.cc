// A program that uses libgpulane with the fake driver: marking JOBS, or marking mistakes.

#include <cuda.h>

#include <cstdio>
#include <gpulane/gpulane.hpp>
#include <thread>
#include <vector>

#include "tests/fakes/fake_world.h"

extern "C" int RefusedMistakes();

namespace {

using namespace std::chrono_literals;

void RunJobs(int jobs) {
  const gpulane::Stream stream;
  CUfunction kernel = nullptr;
  cuModuleGetFunction(&kernel, nullptr, gpulane::fakes::Note::kKernel);
  gpulane::fakes::Note note{.ns = 2'000'000};
  void* arguments[] = {&note};
  // Not a job, and so not in the figures.
  cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
  cuStreamSynchronize(stream);
  int in_order = 0;
  for (int i = 0; i < jobs; ++i) {
    const auto due = gpulane::Clock::now() + 5ms;
    gpulane::Announce(due);
    std::this_thread::sleep_until(due);
    gpulane::Job job(stream, "frame", due);
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
    const gpulane::Times times = job.Wait();
    in_order += times.queued_ns == due.time_since_epoch().count() &&
                times.queued_ns <= times.submitted_ns && times.submitted_ns <= times.start_ns &&
                times.end_ns <= times.observed_ns &&
                times.end_ns - times.start_ns + 2 * times.error_ns >= note.ns && job.Query();
  }
  std::printf("%d in order\n", in_order);
  gpulane::RequireProtection();
}

}  // namespace

int main(int, char** argv) {
  try {
    if (std::string(argv[1]) != "mistakes") {
      RunJobs(std::atoi(argv[1]));
      return 0;
    }
    std::printf("%d refused\n", RefusedMistakes());
    std::vector<gpulane::Job> open;
    while (open.size() <= GPULANE_MAX_JOBS) open.emplace_back(GPULANE_HOST);
  } catch (const gpulane::Error& error) {
    std::printf("%s\n", error.what());
    return error.status();
  }
}
