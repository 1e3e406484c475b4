#include "server/experiment.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace gpulane {
namespace {

absl::Status CheckUnused(const GpuShares& gpu, const Inspector& inspector, bool force) {
  const std::string label = gpu.info.Label();
  if (!gpu.experiment.empty()) return Refused("another evaluation is using {}", label);
  std::vector<std::string> names;
  for (const GpuShare* share : gpu.shares()) names.push_back(share->claim.name);
  if (!names.empty()) {
    return Refused("an evaluation would disturb {} on {}; stop them, or choose another --device",
                   Join(names, ", "), label);
  }
  const std::vector<std::string> foreigners = FindingTexts(inspector.Foreigners());
  if (foreigners.empty() || force) return absl::OkStatus();
  return Refused("{} is in use: {}. Choose another --device, or add --force to go ahead", label,
                 Join(foreigners, "; "));
}

}  // namespace

HeldExperiment::HeldExperiment(Node& node) : node_(node), token_(NewToken()) {}

HeldExperiment::~HeldExperiment() {
  if (devices_.empty()) return;
  // A token that nobody has keeps stragglers out while the others are being stopped.
  node_.workers().Peek([&](WorkerTable& table) {
    for (const size_t device : devices_) table.gpus()[device].experiment = NewToken();
  });
  const auto its_own = [&](const Worker& worker) { return worker.join.experiment() == token_; };
  if (const absl::Status stopped = node_.stopper().Stop(its_own).status(); !stopped.ok())
    Warn("{}", Message(stopped));
  ForgetFigures();
  SetHeadroom("").IgnoreError();
  for (const size_t device : devices_) node_.policies().EndOverride(device);
  Log("the evaluation has ended; the policy is {}", node_.policy().name);
}

absl::Status HeldExperiment::Take(const v1::ExperimentStep& step) {
  if (devices_.empty())
    return step.has_begin() ? Begin(step.begin())
                            : Invalid("an experiment's first step must be `begin`");
  if (step.has_policy()) return SetPolicy(step.policy());
  if (step.has_headroom()) return SetHeadroom(step.headroom());
  if (step.has_calibration())
    return node_.workers().device(devices_.front()).Calibrate(step.calibration());
  if (!step.has_reset_figures())
    return Invalid("only an experiment's first step may be `begin`, and none may be empty");
  ForgetFigures();
  return absl::OkStatus();
}

v1::ExperimentState HeldExperiment::State() const {
  v1::ExperimentState state;
  state.set_token(token_);
  for (const size_t device : devices_)
    state.add_devices(node_.workers().device(device).info().uuid);
  *state.mutable_device() = node_.Describe().devices(static_cast<int>(devices_.front()));
  return state;
}

absl::Status HeldExperiment::Begin(const v1::ExperimentStep::Begin& request) {
  node_.AwaitLedger();
  node_.CheckDevices();
  const auto hold = [&](WorkerTable& table) -> absl::Status {
    const std::span<GpuShares> gpus = table.gpus();
    const size_t wanted = std::max(request.gpus(), 1U);
    if (wanted > gpus.size())
      return Refused("a worker asks for {} GPUs, and the coordinator has {}; lower its gpus",
                     wanted, gpus.size());
    size_t first = 0;
    if (!request.device().empty()) {
      ASSIGN_OR_RETURN(first, SelectGpu(gpus, request.device()));
    }
    std::vector<size_t> held;
    std::vector<std::string> refusals;
    for (size_t tried = 0; tried < gpus.size() && held.size() < wanted; ++tried) {
      const size_t i = (first + tried) % gpus.size();
      const absl::Status unused = CheckUnused(gpus[i], table.Inspect(i, NowNs()), request.force());
      if (!unused.ok() && tried == 0 && !request.device().empty()) return unused;
      unused.ok() ? held.push_back(i) : refusals.push_back(Message(unused));
    }
    if (held.size() < wanted) return Refused("{}", Join(refusals, "\n"));
    for (const size_t i : held) {
      gpus[i].experiment = token_;
      Log("an evaluation has begun on {}", gpus[i].info.Label());
    }
    devices_ = held;
    return absl::OkStatus();
  };
  return node_.policies().BetweenChanges([&] { return node_.workers().With(hold); });
}

absl::Status HeldExperiment::SetPolicy(const std::string& name) {
  ASSIGN_OR_RETURN(const Policy chosen, FindPolicy(name));
  absl::Status status;
  for (const size_t device : devices_) status.Update(node_.policies().Override(device, chosen));
  return status;
}

// An empty one stands for the node's own.
absl::Status HeldExperiment::SetHeadroom(const std::string& share) {
  std::optional<Share> headroom;
  if (!share.empty()) {
    ASSIGN_OR_RETURN(headroom, ParseShareOrZero(share));
  }
  absl::Status status;
  for (const size_t device : devices_)
    status.Update(node_.workers().device(device).SetHeadroom(headroom));
  return status;
}

void HeldExperiment::ForgetFigures() {
  node_.workers().Reap();
  node_.store().Forget(token_);
}

}  // namespace gpulane
