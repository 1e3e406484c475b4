#include "server/policy/plan.h"

#include <algorithm>

namespace gpulane {
namespace {

uint32_t DivideUp(uint64_t dividend, uint64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

// A percentage is a cap, not a place: two clients at 90% cover the whole GPU. So the caps must sum
// to what the reservations leave. They are dealt a step at a time, up to each worker's limit.
void DealBulkCaps(const Capacity& capacity, std::span<const Claim> claims, Plan& plan) {
  std::vector<size_t> bulk;
  for (size_t i = 0; i < claims.size(); ++i) {
    if (!claims[i].realtime) bulk.push_back(i);
  }
  uint32_t left = capacity.sms - ReservedSms(claims);
  if (bulk.size() == 1 && left == capacity.sms) return;
  for (const size_t i : bulk) plan.grants[i].set_sms(0);
  for (uint32_t cap = capacity.step(); cap <= capacity.sms; cap += capacity.step()) {
    for (const size_t i : bulk) {
      if (left < capacity.step() || cap > claims[i].limit_sms) continue;
      plan.grants[i].set_sms(cap);
      left -= capacity.step();
    }
  }
}

// MPS rounds a percentage down to an even number of SMs. A whole percentage reaches every such
// number on a GPU of up to 200 SMs.
double PercentFor(const Capacity& capacity, uint32_t sms) {
  const uint32_t parts = capacity.sms <= 200 ? 100 : 1000;
  return DivideUp(uint64_t{sms} * parts, capacity.sms) * 100.0 / parts;
}

// Bulk gets CPUs from the front and realtime from the back, so that limits keep them apart.
void AssignCpus(const Capacity& capacity, std::span<const Claim> claims, const Policy& policy,
                Plan& plan) {
  const auto count = static_cast<uint32_t>(capacity.cpus.size());
  const auto cpus_for = [&](uint32_t share) {
    return DivideUp(uint64_t{share} * count, capacity.sms);
  };
  const uint32_t reserved = policy.partition == Policy::Partition::kNone ? 0 : ReservedSms(claims);
  const uint32_t for_bulk = std::max(count - cpus_for(reserved), 1U);
  if (reserved > 0 && count == 1) {
    plan.notes.emplace_back("one CPU cannot be partitioned, so bulk shares it with realtime");
  }
  for (size_t i = 0; i < claims.size(); ++i) {
    const uint32_t limit = policy.mps ? cpus_for(claims[i].limit_sms) : count;
    const auto cpus = claims[i].realtime
                          ? std::span(capacity.cpus).last(limit)
                          : std::span(capacity.cpus).first(std::min(limit, for_bulk));
    plan.grants[i].mutable_cpus()->Add(cpus.begin(), cpus.end());
  }
}

void NoteWhatIsIgnored(const Capacity& capacity, std::span<const Claim> claims,
                       const Policy& policy, Plan& plan) {
  if (policy.partition == Policy::Partition::kNone && ReservedSms(claims) > 0) {
    plan.notes.push_back(fmt::format("the {} policy does not keep reservations free", policy.name));
  }
  const bool limits = std::ranges::any_of(claims, [&](const Claim& claim) {
    return claim.limit_sms < capacity.sms || claim.memory_bytes > 0;
  });
  if (limits && !policy.mps) {
    plan.notes.push_back(
        fmt::format("the {} policy cannot enforce --limit or --memory", policy.name));
  }
}

}  // namespace

Plan MakePlan(const Capacity& capacity, std::span<const Claim> claims, const Policy& policy) {
  Plan plan;
  for (const Claim& claim : claims) {
    v1::Grant& grant = plan.grants.emplace_back();
    grant.set_mps(policy.mps && !capacity.host());
    grant.set_sms(policy.mps ? claim.limit_sms : capacity.sms);
    grant.set_memory_bytes(policy.mps ? claim.memory_bytes : 0);
    grant.set_low_priority(policy.priority && !claim.realtime);
    if (policy.priority && claim.realtime) grant.set_stream_priority(capacity.highest_priority);
    if (policy.partition != Policy::Partition::kNone) grant.set_reserved_sms(claim.reserve_sms);
  }
  if (policy.partition == Policy::Partition::kPercentages) DealBulkCaps(capacity, claims, plan);
  for (v1::Grant& grant : plan.grants) {
    if (grant.mps() && grant.sms() < capacity.sms) {
      grant.set_thread_percent(PercentFor(capacity, grant.sms()));
    }
  }
  if (capacity.host()) AssignCpus(capacity, claims, policy, plan);
  NoteWhatIsIgnored(capacity, claims, policy, plan);
  return plan;
}

}  // namespace gpulane
