#include "worker/supervisor/supervisor.h"

#include <csignal>

#include "common/grant_text.h"
#include "common/log.h"
#include "common/units.h"

namespace gpulane {
namespace {

// At the shortest period the ring holds 300 ms of records.
constexpr int64_t kTickNs = 10 * kMillisecond;
constexpr int64_t kExplainWaitNs = 3 * kSecond;
// A realtime worker runs unprotected rather than not at all. Bulk waits for as long as it takes.
constexpr int64_t kLongestRealtimeWaitNs = 30 * kSecond;
constexpr int64_t kLongestStartNs = 60 * kSecond;

}  // namespace

v1::WorkerReport Supervisor::Run() {
  while (true) {
    link_.news().Reset();
    const v1::Orders orders = link_.orders();
    ending_ = ending_ || orders.stop();
    TakeSignals();
    if (job_.exists()) Collect();
    if (abandoned_ || (ending_ && !job_.exists())) break;
    Steer(orders);
    Publish();
    WaitReadable({signals_.fd(), link_.news().fd(), job_.exists() ? job_.process().fd() : -1},
                 kTickNs);
  }
  Publish();
  if (!link_.Leave()) Warn("the coordinator lacks this worker's last figures; the summary has all");

  v1::WorkerReport report;
  report.set_name(link_.welcome().name());
  report.set_class_(options_.join.class_());
  report.set_device(link_.welcome().device_uuid());
  report.set_workload(options_.join.workload());
  report.set_state(v1::ENDED);
  report.set_failure(failure_);
  Summarize(folder_.total(), report);
  return report;
}

void Supervisor::TakeSignals() {
  while (signals_.Take()) {
    if (eviction_failed_) {
      Fail(fmt::format("its job process {} would not end, and was left running",
                       job_.process().pid()));
      abandoned_ = true;
    }
    ending_ = true;
  }
}

void Supervisor::Collect() {
  const std::optional<JobProcess::End> end = job_.Collect(folder_);
  if (!end) return;
  if (end->phase == abi::Phase::kFailed) Fail(end->failure);
  if (end->phase == abi::Phase::kDone) ending_ = true;
  evict_at_ns_ = 0;
  eviction_failed_ = false;
}

void Supervisor::Steer(const v1::Orders& orders) {
  if (!job_.exists()) {
    // Opening the device takes SMs already, so bulk waits for room even to do that.
    if (!options_.job.realtime() && !Cleared(orders)) return;
    if (const absl::Status started = job_.Start(orders); !started.ok()) Fail(Message(started));
    return;
  }
  FailIfStuck();
  if (ending_ || evict_at_ns_ != 0 || job_.NeedsRestartFor(orders)) {
    Drain();
    return;
  }
  job_.Offer(orders);
  if (!job_.HasTakenUp(orders)) return;
  if (std::exchange(announced_generation_, orders.generation()) != orders.generation()) {
    Log("{} on {}: {}", link_.welcome().name(), link_.welcome().device_name(),
        GrantText(orders.grant()));
  }
  if (job_.phase() == abi::Phase::kReady && Cleared(orders)) job_.Run();
}

void Supervisor::FailIfStuck() {
  const int64_t stalled_ns = job_.StalledNs(NowNs());
  if (job_.phase() == abi::Phase::kStarting && stalled_ns > kLongestStartNs) {
    Fail(
        fmt::format("its job process had not opened the device and run a first job after {} s; see "
                    "`gpuctl status` and dmesg",
                    kLongestStartNs / kSecond));
  } else if (job_.phase() == abi::Phase::kFinishing && stalled_ns > options_.grace_ns &&
             evict_at_ns_ == 0) {
    evict_at_ns_ = NowNs();  // It has had its grace already.
  }
}

bool Supervisor::Cleared(const v1::Orders& orders) {
  if (orders.clear_to_run()) {
    waiting_since_ns_ = 0;
    explained_wait_ = false;
    return true;
  }
  if (waiting_since_ns_ == 0) waiting_since_ns_ = NowNs();
  const int64_t waited_ns = NowNs() - waiting_since_ns_;
  if (waited_ns > kExplainWaitNs && !std::exchange(explained_wait_, true)) {
    Log("waiting for {} to take up its grant", orders.waiting_for());
  }
  if (!options_.job.realtime() && waited_ns > kExplainWaitNs && link_.gone()) {
    Fail("the coordinator went away before this worker could begin; start both again");
  }
  if (!options_.job.realtime() || waited_ns < kLongestRealtimeWaitNs) return false;
  Warn("{} has not taken up its grant; starting without that protection", orders.waiting_for());
  waiting_since_ns_ = 0;
  return true;
}

void Supervisor::Drain() {
  job_.Drain();
  if (evict_at_ns_ == 0) evict_at_ns_ = NowNs() + options_.grace_ns;
  if (NowNs() >= evict_at_ns_) Evict();
}

void Supervisor::Evict() {
  evict_at_ns_ = NowNs() + options_.grace_ns;
  const bool for_restart = !ending_ && job_.NeedsRestartFor(link_.orders());
  absl::Status evicted;
  if (job_.under_mps()) {
    // Killing an MPS client that has work in flight can hang the others.
    evicted = link_.EvictJob();
  } else {
    job_.process().Signal(SIGKILL);
  }
  if (evicted.ok()) {
    Fail(fmt::format("its job did not drain{} within the --grace of {}, and was terminated",
                     for_restart ? " for a changed grant" : "",
                     FormatTime(static_cast<double>(options_.grace_ns))));
  } else if (!std::exchange(eviction_failed_, true)) {
    Warn(
        "the job will not drain, and cannot be ended safely: {}. Signal again to leave it running.",
        Message(evicted));
  }
}

v1::WorkerState Supervisor::State() const {
  if (abandoned_ || (ending_ && !job_.exists())) return v1::ENDED;
  if (ending_) return v1::DRAINING;
  if (!job_.exists()) return waiting_since_ns_ == 0 ? v1::STARTING : v1::WAITING;
  if (evict_at_ns_ != 0) return v1::STARTING;
  switch (job_.phase()) {
    case abi::Phase::kStarting:
      return v1::STARTING;
    case abi::Phase::kReady:
      return v1::WAITING;
    case abi::Phase::kRunning:
      return job_.warming_up(NowNs()) ? v1::WARMING_UP : v1::RUNNING;
    default:
      return v1::DRAINING;
  }
}

void Supervisor::Publish() {
  v1::SyncRequest state;
  state.set_state(State());
  if (state.state() == v1::ENDED) state.set_failure(failure_);
  if (job_.exists()) job_.Describe(state);
  link_.Update(state, folder_.TakeInterval());
}

void Supervisor::Fail(const std::string& failure) {
  if (failure_.empty()) failure_ = failure;
  ending_ = true;
}

}  // namespace gpulane
