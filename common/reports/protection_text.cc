#include "common/reports/protection_text.h"

#include <utility>
#include <vector>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/reports/grant_text.h"

namespace gpulane {
namespace {

// It reads on from "since".
const char* ReasonFor(v1::Choice choice) {
  switch (choice) {
    case v1::ASKED_TO_PREEMPT:
      return "it has --preempt on";
    case v1::POLICY_PREEMPTS:
      return "the policy has every realtime worker preempt";
    case v1::OUTSIDE_MPS:
      return "it runs outside MPS";
    case v1::FRAMEWORK:
      return "it uses a machine learning framework, whose jobs need the whole GPU";
    case v1::LARGE_JOB:
      return "its job needs more than its reserved SMs, and gives no notice";
    case v1::NO_SMS_LEFT:
      return "bulk work had the SMs that it would reserve";
    case v1::BESIDE_PREEMPTING:
      return "another realtime worker runs outside MPS";
    case v1::REMEMBERED_LARGE:
      return "its jobs were found to need that when it last ran";
    case v1::ASKED_NOT_TO:
      return "it has --preempt off";
    case v1::UNAVAILABLE:
      return "that was not possible here when it started";
    case v1::RESIDENT_KERNEL:
      return "its kernel is resident";
    case v1::SHARE_GIVEN:
      return "it has a --reserve or a --limit";
    case v1::GIVES_NOTICE:
      return "it gives notice";
    case v1::SHORT_DEADLINE:
      return "its deadline is too short for a switch";
    case v1::BESIDE_MPS:
      return "that would hold up a realtime worker inside MPS";
    case v1::REMEMBERED_SMALL:
      return "its jobs fitted in its reserved SMs when it last ran";
    case v1::SMALL_JOB:
      return "its jobs are taken to fit in its reserved SMs";
    case v1::NO_ANSWER:
      return "the coordinator did not answer when it initialised CUDA";
    default:
      return nullptr;
  }
}

}  // namespace

std::string MeansOfProtection(const v1::Grant& grant) {
  std::vector<std::string> means;
  if (grant.preempts()) means.emplace_back("interrupting bulk kernels");
  if (grant.reserved_sms() > 0)
    means.push_back((grant.cpus().empty() ? Counted(grant.reserved_sms(), "SM") : "CPUs") +
                    " kept free");
  if (grant.gate_kernels())
    means.emplace_back(grant.notice() ? "pausing bulk ahead of each job"
                                      : "pausing bulk while it runs");
  return Listed(std::move(means));
}

std::string ProtectionText(const v1::Grant& grant) {
  const bool host = !grant.cpus().empty();
  std::string text = MeansOfProtection(grant);
  if (text.empty()) text = grant.stream_priority() < 0 ? "priority alone" : "nothing";
  if (grant.undecided()) return text + ". Whether it preempts is chosen when it initialises CUDA";
  const char* reason = host ? nullptr : ReasonFor(grant.choice());
  if (reason == nullptr) return text;
  if (grant.preempts()) return fmt::format("{}, since {}", text, reason);
  return grant.choice() < v1::ASKED_NOT_TO
             ? text + ", which stands in for preemption"
             : fmt::format("{}. It does not preempt, since {}", text, reason);
}

std::string PreemptionText(v1::Preemption preemption, double switch_us) {
  switch (preemption) {
    case v1::PREEMPTION_WORKS:
      return "works; a switch takes " + FormatTime(switch_us * 1e3);
    case v1::UNKNOWN_DRIVER:
      return "not in use, as this driver's time slices are not of a kind that gpulane knows; the "
             "gate stands in";
    case v1::SLICES_IGNORED:
      return "not in use, as a short time slice has no effect with this GPU and driver; the gate "
             "stands in";
    case v1::EXCLUSIVE_MODE:
      return "not possible in an exclusive compute mode; the gate stands in";
    case v1::SERVER_LACKS_LIBRARY:
      return "not in use, as the MPS server lacks libgpulane-slices.so; the gate stands in until "
             "`gpuctl shutdown` and a new coordinator replace that server";
    default:
      return "not timed yet, which needs an idle GPU; the gate stands in";
  }
}

std::string AdviceText(const v1::Advice& advice) {
  if (advice.preempt()) {
    return fmt::format("--preempt on would cut its p99 queueing delay from {} to about {}",
                       FormatTime(advice.delay_us() * 1e3), FormatTime(advice.expected_us() * 1e3));
  }
  return fmt::format(
      "--preempt off would take about {} off its p99 queueing delay of {}, if it starts before "
      "bulk or gpucoordinator has a --headroom",
      FormatTime((advice.delay_us() - advice.expected_us()) * 1e3),
      FormatTime(advice.delay_us() * 1e3));
}

}  // namespace gpulane
