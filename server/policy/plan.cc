#include "server/policy/plan.h"

#include <algorithm>
#include <set>

#include "server/policy/gating.h"

namespace gpulane {
namespace {

using Partition = Policy::Partition;

uint32_t DivideUp(uint64_t dividend, uint64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

// MPS rounds a percentage down to an even number of SMs. A whole percentage reaches every such
// number on a GPU of up to 200 SMs.
double PercentFor(const Capacity& capacity, uint32_t sms) {
  const uint32_t parts = capacity.sms <= 200 ? 100 : 1000;
  return DivideUp(uint64_t{sms} * parts, capacity.sms) * 100.0 / parts;
}

class Planner {
 public:
  Planner(const Capacity& capacity, std::span<const Claim> claims, const Policy& policy)
      : capacity_(capacity), claims_(claims), policy_(policy) {}

  Plan Make() && {
    plan_.grants.resize(claims_.size());
    for (size_t i = 0; i < claims_.size(); ++i) {
      v1::Grant& grant = plan_.grants[i];
      grant.set_mps(policy_.mps && !capacity_.host());
      grant.set_sms(policy_.mps ? claims_[i].limit_sms : capacity_.sms);
      grant.set_memory_bytes(policy_.mps ? claims_[i].memory_bytes : 0);
      if (claims_[i].realtime) {
        GrantRealtime(claims_[i], grant);
      } else {
        bulk_.push_back(i);
      }
    }
    GrantBulk();
    for (v1::Grant& grant : plan_.grants) {
      if (grant.mps() && !grant.pool() && grant.sms() < capacity_.sms) {
        grant.set_thread_percent(PercentFor(capacity_, grant.sms()));
      }
    }
    if (capacity_.host()) AssignCpus();
    NoteWhatIsIgnored();
    return std::move(plan_);
  }

 private:
  // Ranks take the priorities in turn from the highest. The lowest is kept for bulk.
  int PriorityOf(const Claim& claim) const {
    std::set<uint32_t> higher;
    for (const Claim& other : claims_) {
      if (other.realtime && other.rank < claim.rank) higher.insert(other.rank);
    }
    return std::min(capacity_.highest_priority + static_cast<int>(higher.size()),
                    std::max(capacity_.highest_priority, -1));
  }

  void GrantRealtime(const Claim& claim, v1::Grant& grant) {
    const Gating gating = DecideGating(capacity_, claim, claims_, policy_);
    plan_.notes.insert(plan_.notes.end(), gating.notes.begin(), gating.notes.end());
    grant.set_gate_kernels(gating.kernels);
    grant.set_gate_copies(gating.copies);
    grant.set_notice((gating.kernels || gating.copies) && claim.job.due_times_known());
    kernels_gated_ = kernels_gated_ || gating.kernels;
    copies_gated_ = copies_gated_ || gating.copies;

    if (policy_.priority) grant.set_stream_priority(PriorityOf(claim));
    if (CopiesByKernel(claim, policy_) && !capacity_.host()) {
      grant.set_kernel_copy_bytes(kKernelCopyBytes);
    }
    // A worker that pauses bulk kernels has the whole GPU, and needs no SMs kept free.
    if (policy_.partition == Partition::kNone) return;
    if (gating.kernels) {
      plan_.notes.push_back(claim.name +
                            " relies on the gate, so bulk may use the SMs that it has reserved");
    } else {
      grant.set_reserved_sms(claim.reserve_sms);
      reserved_ += claim.reserve_sms;
    }
  }

  void GrantBulk() {
    for (const size_t i : bulk_) {
      v1::Grant& grant = plan_.grants[i];
      grant.set_low_priority(policy_.priority);
      grant.set_gate_kernels(kernels_gated_ && !claims_[i].copies());
      grant.set_gate_copies(copies_gated_ && claims_[i].copies());
    }
    if (policy_.partition == Partition::kPercentages) DealCaps();
    if (policy_.partition != Partition::kPool) return;
    if (capacity_.pool_step == 0) {
      plan_.notes.emplace_back(
          "this driver makes no green contexts, so percentages stand in for the pool, as under "
          "reserve");
      DealCaps();
    } else if (std::ranges::any_of(bulk_, [&](size_t i) { return PoolFor(claims_[i]) == 0; })) {
      plan_.notes.push_back(fmt::format(
          "a pool here has at least {} SMs, so percentages stand in for it, as under reserve",
          capacity_.pool_step));
      DealCaps();
    } else {
      for (const size_t i : bulk_) {
        plan_.grants[i].set_sms(PoolFor(claims_[i]));
        // Even one of the whole GPU, so that shrinking it later needs no restart.
        plan_.grants[i].set_pool(!capacity_.host() &&
                                 plan_.grants[i].sms() % capacity_.pool_step == 0);
      }
    }
  }

  // A limit makes a worker's pool the front part of the others'.
  uint32_t PoolFor(const Claim& claim) const {
    const uint32_t sms = std::min(capacity_.sms - reserved_, claim.limit_sms);
    return sms == capacity_.sms ? sms : sms / capacity_.pool_step * capacity_.pool_step;
  }

  // A percentage is a cap, not a place: two clients at 90% cover the whole GPU. So the caps must
  // sum to what the reservations leave. They are dealt a step at a time, up to each one's limit.
  void DealCaps() {
    if (bulk_.size() == 1 && reserved_ == 0) return;
    uint32_t left = capacity_.sms - reserved_;
    for (const size_t i : bulk_) plan_.grants[i].set_sms(0);
    for (uint32_t cap = capacity_.step(); cap <= capacity_.sms; cap += capacity_.step()) {
      for (const size_t i : bulk_) {
        if (left < capacity_.step() || cap > claims_[i].limit_sms) continue;
        plan_.grants[i].set_sms(cap);
        left -= capacity_.step();
      }
    }
  }

  // Bulk gets CPUs from the front and realtime from the back, so that limits keep them apart.
  void AssignCpus() {
    const std::span all(capacity_.cpus);
    const auto cpus_for = [&](uint32_t share) {
      return DivideUp(share * all.size(), capacity_.sms);
    };
    const size_t for_bulk = std::max<size_t>(all.size() - cpus_for(reserved_), 1);
    if (reserved_ > 0 && all.size() == 1) {
      plan_.notes.emplace_back("one CPU cannot be partitioned, so bulk shares it with realtime");
    }
    for (size_t i = 0; i < claims_.size(); ++i) {
      const size_t limit = policy_.mps ? cpus_for(claims_[i].limit_sms) : all.size();
      const auto cpus =
          claims_[i].realtime ? all.last(limit) : all.first(std::min(limit, for_bulk));
      plan_.grants[i].mutable_cpus()->Add(cpus.begin(), cpus.end());
    }
  }

  void NoteWhatIsIgnored() {
    const auto note = [&](const char* what) {
      plan_.notes.push_back(fmt::format("the {} policy {}", policy_.name, what));
    };
    if (policy_.partition == Partition::kNone && ReservedSms(claims_) > 0) {
      note("does not keep reservations free");
    }
    if (!policy_.gate && std::ranges::count(claims_, v1::GATE_ON, &Claim::gate) > 0) {
      note("has no gate, so --gate on does nothing");
    }
    const bool limits = std::ranges::any_of(claims_, [&](const Claim& claim) {
      return claim.limit_sms < capacity_.sms || claim.memory_bytes > 0;
    });
    if (limits && !policy_.mps) note("cannot enforce --limit or --memory");
  }

  const Capacity& capacity_;
  const std::span<const Claim> claims_;
  const Policy& policy_;

  Plan plan_;
  std::vector<size_t> bulk_;
  uint32_t reserved_ = 0;
  bool kernels_gated_ = false;
  bool copies_gated_ = false;
};

}  // namespace

Plan MakePlan(const Capacity& capacity, std::span<const Claim> claims, const Policy& policy) {
  return Planner(capacity, claims, policy).Make();
}

}  // namespace gpulane
