#include "server/workers/yielding_text.h"

#include "common/base/text.h"
#include "common/base/units.h"
#include "server/workers/gpu_shares.h"

namespace gpulane {
namespace {

using Yielding = v1::Yielding;

Doing AwaitingMemory(const GpuShare& share, const GpuShares& gpu) {
  if (!share.no_room.empty()) return {"there is " + share.no_room};
  std::vector<std::string> names;
  for (const GpuShare* other : gpu.shares()) {
    if (other->worker->evicted()) names.push_back(other->claim.name);
  }
  return {fmt::format("it waits for {} to give back GPU memory",
                      names.empty() ? "bulk" : Listed(names)),
          true};
}

std::string ProgressText(const GpuShare& share, const GpuShares& gpu) {
  const uint64_t bytes = share.had_bytes();
  const uint64_t free = gpu.health.free_bytes.value_or(share.free_before_move);
  const uint64_t moved =
      std::max(free, share.free_before_move) - std::min(free, share.free_before_move);
  return fmt::format("{} of {}", FormatBytes(std::min(moved, bytes)), FormatBytes(bytes));
}

std::string PauseText(const Yielding& yielding, int64_t now_ns) {
  if (yielding.paused_until_ns() == INT64_MAX) return "until `gpuctl resume`";
  const int64_t left_ns = std::max<int64_t>(yielding.paused_until_ns() - now_ns, 0);
  const int64_t unit_ns = left_ns > 120 * kSecond ? 60 * kSecond : kSecond;
  return "for another " + FormatSpan((left_ns / unit_ns + 1) * unit_ns);
}

Doing OffGpu(const Worker& worker, int64_t now_ns) {
  const Yielding& yielding = worker.yielding;
  if (!worker.wants_back()) {
    return {(yielding.restarts() ? "it was stopped to make room, and stays so "
                                 : "its GPU memory is on the host ") +
            PauseText(yielding, now_ns)};
  }
  if (!worker.move.no_room.empty()) {
    const std::string why = worker.evicted() ? " for " + yielding.evicted_for() : "";
    const char* then = worker.stopping() ? "save its work and stop" : "go on";
    return {fmt::format("it was {}{}, and waits for room to {}: {}",
                        yielding.restarts() ? "stopped" : "parked", why,
                        yielding.restarts() ? "start again" : then, worker.move.no_room)};
  }
  if (!yielding.problem().empty() && worker.move.retries.in_a_row() > 0)
    return {"it stays parked, and will be tried again, since " + yielding.problem()};
  return {"it is off the GPU, and about to look for room", true};
}

}  // namespace

Doing DoingOf(const GpuShare& share, const GpuShares& gpu, int64_t now_ns) {
  const Worker& worker = *share.worker;
  const Yielding& yielding = worker.yielding;
  if (share.claim.awaits_memory) return AwaitingMemory(share, gpu);
  if (yielding.memory() == Yielding::OFF_GPU) return OffGpu(worker, now_ns);
  if (worker.sent_off())
    return {"it is being stopped to make room for " + yielding.evicted_for(), true};
  if (worker.parked()) {
    if (worker.move.next == Move::kLook && worker.move.retries.in_a_row() > 0 &&
        !yielding.problem().empty())
      return {"it is not known where its GPU memory is, since " + yielding.problem()};
    return {fmt::format("its GPU memory is moving {}: {}",
                        yielding.memory() == Yielding::MOVING_OUT ? "to the host" : "back",
                        ProgressText(share, gpu)),
            true};
  }
  const bool lagging = worker.processes.job() && !worker.up_to_date();
  if (share.claim.paused_until_ns == 0)
    return {"", lagging && !worker.realtime() && !worker.leaving()};
  if (lagging || worker.evicted() || yielding.free_memory())
    return {"it launches nothing more, and its queued work has yet to end", true};
  return {"it is paused " + PauseText(yielding, now_ns)};
}

}  // namespace gpulane
