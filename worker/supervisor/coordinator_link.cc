#include "worker/supervisor/coordinator_link.h"

#include <algorithm>
#include <utility>

#include "common/file_lock.h"
#include "common/log.h"
#include "common/proto_equal.h"
#include "common/rpc.h"
#include "gpulane/v1/session.grpc.pb.h"

namespace gpulane {
namespace {

using Sessions = v1::Sessions::Stub;

constexpr int64_t kSyncTimeoutNs = 2 * kSecond;
constexpr int64_t kSlowCallTimeoutNs = 30 * kSecond;

}  // namespace

struct CoordinatorLink::Stub {
  std::unique_ptr<Sessions> sessions;
};

absl::StatusOr<std::unique_ptr<CoordinatorLink>> CoordinatorLink::Join(
    const Address& address, const v1::JoinRequest& request) {
  auto stub = std::make_unique<Stub>(Stub{v1::Sessions::NewStub(OpenChannel(address))});
  ASSIGN_OR_RETURN(v1::JoinResponse welcome,
                   Call(*stub->sessions, &Sessions::Join, request, 10 * kSecond));
  return std::unique_ptr<CoordinatorLink>(
      new CoordinatorLink(address, std::move(stub), request, std::move(welcome)));
}

CoordinatorLink::CoordinatorLink(Address address, std::unique_ptr<Stub> stub, v1::JoinRequest join,
                                 v1::JoinResponse welcome)
    : stub_(std::move(stub)),
      join_(std::move(join)),
      welcome_(std::move(welcome)),
      address_(std::move(address)),
      orders_(welcome_.orders()) {
  state_.set_state(v1::STARTING);
  thread_ = std::jthread([this](const std::stop_token& stop) { Loop(stop); });
}

CoordinatorLink::~CoordinatorLink() {
  thread_.request_stop();
  wake_.Ring();
}

v1::Orders CoordinatorLink::orders() const {
  const std::scoped_lock lock(mutex_);
  return orders_;
}

void CoordinatorLink::Update(const v1::SyncRequest& state, const JobStats& figures) {
  const std::scoped_lock lock(mutex_);
  unsent_.Extend(figures);
  // The measured times change all the time, and can wait.
  if (state.state() != state_.state() || state.generation() != state_.generation() ||
      state.job().pid() != state_.job().pid() ||
      !std::ranges::equal(state.members(), state_.members(), Equal)) {
    wake_.Ring();
  }
  state_ = state;
}

void CoordinatorLink::Loop(const std::stop_token& stop) {
  while (true) {
    WaitReadable({wake_.fd()}, reachable_ ? orders().sync_after_ms() * kMillisecond : kSecond);
    wake_.Reset();
    if (stop.stop_requested()) return;
    Sync();
  }
}

bool CoordinatorLink::Sync() {
  v1::SyncRequest request;
  {
    const std::scoped_lock lock(mutex_);
    request = state_;
    if (unacknowledged_.sequence() == 0 && !unsent_.empty()) {
      ToInterval(std::exchange(unsent_, {}), unacknowledged_);
      unacknowledged_.set_sequence(++sequence_);
    }
  }
  request.set_session(welcome_.session());
  if (unacknowledged_.sequence() != 0) *request.mutable_interval() = unacknowledged_;

  const absl::StatusOr<v1::Orders> orders =
      Call(*stub_->sessions, &Sessions::Sync, request, kSyncTimeoutNs);
  if (std::exchange(reachable_, orders.ok()) != orders.ok()) {
    if (orders.ok()) {
      Log("the coordinator answers again");
    } else {
      Warn("{}. This worker carries on under its last grant.", Message(orders.status()));
    }
  }
  gone_ = !orders.ok() && (absl::IsNotFound(orders.status()) || !IsLocked(address_.LockPath()));
  if (!orders.ok()) return false;
  unacknowledged_.Clear();
  const std::scoped_lock lock(mutex_);
  if (!Equal(*orders, orders_)) news_.Ring();
  orders_ = *orders;
  return true;
}

absl::Status CoordinatorLink::EvictJob(const std::vector<pid_t>& disarm_pids) {
  v1::EvictJobRequest request;
  request.mutable_disarm_pids()->Add(disarm_pids.begin(), disarm_pids.end());
  request.set_session(welcome_.session());
  return Call(*stub_->sessions, &Sessions::EvictJob, request, kSlowCallTimeoutNs).status();
}

v1::WorkerReport CoordinatorLink::Leave(const JobStats& total, const std::string& failure) {
  thread_.request_stop();
  wake_.Ring();
  thread_.join();
  // The first call may be taken up by an interval that was never acknowledged.
  if (!Sync() || !(unsent_.empty() || Sync())) {
    Warn("the coordinator lacks this worker's last figures; the summary has all");
  }
  v1::WorkerReport report;
  report.set_name(welcome_.name());
  report.set_class_(join_.class_());
  report.set_device(welcome_.device_uuid());
  report.set_workload(join_.workload());
  report.set_state(v1::ENDED);
  report.set_failure(failure);
  Summarize(total, report);
  return report;
}

}  // namespace gpulane
