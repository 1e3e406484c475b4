#include "server/policy/plan.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/text.h"
#include "common/wire/grant_parts.h"
#include "server/policy/choice.h"
#include "server/policy/gating.h"
#include "server/policy/partition.h"
#include "server/policy/steering.h"

namespace gpulane {
namespace {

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
      : capacity_(capacity),
        claims_(claims),
        policy_(policy),
        partition_(capacity, claims, policy),
        slices_(PlanSlices(capacity, claims, policy)) {}

  Plan Make() && {
    plan_.grants.resize(claims_.size());
    for (size_t i = 0; i < claims_.size(); ++i) {
      v1::Grant& grant = plan_.grants[i];
      const Claim& claim = claims_[i];
      grant.set_mps(BelongsInMps(capacity_, claim, policy_));
      const bool limited = grant.mps() || (policy_.mps && capacity_.host());
      grant.set_sms(limited ? claim.limit_sms : capacity_.sms);
      // Outside MPS, the preload library keeps it.
      grant.set_memory_bytes(limited || Preloads(claim) ? claim.memory_bytes : 0);
      grant.set_hardware_queues(QueuesFor(claim, grant.mps()));
      grant.set_undecided(claim.undecided);
      if (claim.realtime) GrantRealtime(claim, grant);
    }
    plan_.mps_server_slices = slices_.mps_server;
    const Partition::Division division = partition_.Divide(reserved_);
    sms_apart_ = HaveSmsApart(division);
    if (division.note) plan_.notes.push_back(*division.note);
    for (size_t i = 0; i < claims_.size(); ++i) {
      if (!claims_[i].realtime) GrantBulk(claims_[i], division.parts[i], plan_.grants[i]);
    }
    for (const Partition::Division::Overlap& overlap : division.overlaps) {
      plan_.notes.push_back(
          Found(Finding::LIMITS_OVERLAP, {.worker = claims_[overlap.later].name,
                                          .other_worker = claims_[overlap.earlier].name,
                                          .count = overlap.sms}));
    }
    for (v1::Grant& grant : plan_.grants) {
      if (grant.mps() && !grant.pool() && grant.sms() < capacity_.sms) {
        grant.set_thread_percent(PercentFor(capacity_, grant.sms()));
      }
    }
    capacity_.host() ? AssignCpus() : HouseResidents(/*pooled=*/!division.note);
    for (size_t i = 0; i < claims_.size(); ++i) {
      if (claims_[i].job.command()) Fix(claims_[i], plan_.grants[i]);
    }
    NoteWhatIsIgnored();
    return std::move(plan_);
  }

 private:
  bool Preloads(const Claim& claim) const { return claim.job.preload() && !capacity_.host(); }
  bool InServer(const Claim& claim) const { return InMps(capacity_, claim, policy_); }

  // Whether each bulk worker has a pool that no other shares. Turns would then only waste time.
  bool HaveSmsApart(const Partition::Division& division) const {
    return division.overlaps.empty() && std::ranges::all_of(claims_, [&](const Claim& claim) {
             const bool pool =
                 claim.fixed ? claim.fixed->pool() : division.parts[&claim - claims_.data()].pool;
             return claim.realtime || claim.copies() || (pool && claim.limit_sms < capacity_.sms);
           });
  }

  // Ranks take the priorities in turn from the highest. The lowest is kept for bulk.
  int PriorityOf(const Claim& claim) const {
    std::set<uint32_t> higher;
    for (const Claim& other : claims_) {
      if (other.realtime && other.rank < claim.rank) higher.insert(other.rank);
    }
    return std::min(capacity_.highest_priority + static_cast<int>(higher.size()),
                    std::max(capacity_.highest_priority, -1));
  }

  // One for each stream, and two for reading the clock. Without MPS a process has 8 already.
  uint32_t QueuesFor(const Claim& claim, bool mps) const {
    const uint32_t queues = std::min(claim.job.streams(), 30U) + 2;
    return capacity_.host() || claim.job.streams() < 2 || (!mps && queues <= 8) ? 0 : queues;
  }

  // On an SM of the pool, a resident block would keep out for good a bulk block that needs all of
  // it.
  void HouseResidents(bool pooled) {
    uint32_t sms = 0;
    for (size_t i = 0; i < claims_.size(); ++i)
      sms += claims_[i].resident() ? plan_.grants[i].reserved_sms() : 0;
    pooled = pooled && policy_.partition == Policy::Partition::kPool &&
             capacity_.pool_step == capacity_.step();
    for (size_t i = 0; i < claims_.size(); ++i) {
      v1::Grant& grant = plan_.grants[i];
      if (!claims_[i].resident()) continue;
      if (pooled && grant.reserved_sms() > 0 && grant.thread_percent() == 0) {
        grant.set_home_sms(sms);
        grant.set_pool_step(partition_.pool_step());
      } else if (!grant.mps() && !capacity_.host()) {
        Note(Finding::RESIDENT_WITHOUT_MPS, claims_[i]);
      } else if (!std::ranges::all_of(claims_, &Claim::realtime)) {
        Note(Finding::RESIDENT_AMONG_BULK, claims_[i]);
      }
    }
  }

  void Note(Finding::Kind kind, const Claim& claim) {
    plan_.notes.push_back(Found(kind, {claim.name}));
  }
  void Note(const Findings& notes) {
    plan_.notes.insert(plan_.notes.end(), notes.begin(), notes.end());
  }
  void Lapse(Finding::Kind kind, const Claim& claim) {
    plan_.lapses.push_back(Found(kind, {claim.name}));
  }

  void GrantRealtime(const Claim& claim, v1::Grant& grant) {
    const bool partitioned = policy_.partition != Policy::Partition::kNone;
    const auto outside = [&](const Claim& one) {
      return policy_.mps && !capacity_.host() && !InServer(one);
    };
    const bool apart = outside(claim) || std::ranges::any_of(claims_, [&](const Claim& other) {
                         return !other.realtime && !other.copies() && outside(other);
                       });
    const bool crowded_out =
        partitioned && (apart || reserved_ + claim.reserve_sms > partition_.Reservable());
    const Gating gating = DecideGating(capacity_, claim, claims_, policy_, crowded_out, slices_);
    GrantPreemption(claim, grant);
    Note(gating.notes);
    grant.set_gate_kernels(gating.kernels);
    grant.set_gate_copies(gating.copies);
    grant.set_notice((gating.kernels || gating.copies) && claim.job.due_times_known());
    kernels_gated_ = kernels_gated_ || gating.kernels;
    copies_gated_ = copies_gated_ || gating.copies;

    if (policy_.priority && !outside(claim)) grant.set_stream_priority(PriorityOf(claim));
    if (CopiesByKernel(claim, policy_) && !capacity_.host()) {
      grant.set_kernel_copy_bytes(capacity_.kernel_copy_bytes);
    }
    if (!partitioned || claim.reserve_sms == 0 || outside(claim)) return;
    if (apart) {
      Note(Finding::BULK_OUTSIDE_MPS, claim);
      if (!gating.kernels) Lapse(Finding::NEITHER_RESERVATION_NOR_GATE, claim);
      return;
    }
    Reserve(claim, crowded_out, grant);
  }

  void Reserve(const Claim& claim, bool crowded_out, v1::Grant& grant) {
    // A worker that pauses bulk kernels has the whole GPU. A command that gives no notice still
    // gains from free SMs, on which it begins while the last bulk kernel ends.
    const bool wants_sms = !grant.gate_kernels() || claim.resident() ||
                           claim.level.value_or(ProtectionLevel()).both ||
                           (claim.job.command() && !claim.job.due_times_known());
    if (crowded_out && (wants_sms || !claim.job.command())) {
      ExplainCrowding(claim, grant.gate_kernels());
    } else if (!wants_sms) {
      Note(Finding::RESERVATION_LENT, claim);
    } else {
      grant.set_reserved_sms(claim.reserve_sms);
      reserved_ += claim.reserve_sms;
    }
  }

  void GrantPreemption(const Claim& claim, v1::Grant& grant) {
    grant.set_choice(claim.choice);
    grant.set_preempts(slices_.preempting && claim.chose_to_preempt());
    if (grant.preempts()) {
      *grant.mutable_slices() = slices_.realtime;
      grant.set_switch_us(slices_.switch_us);
    }
    if (policy_.mps && policy_.preempting == Policy::Preempting::kAll &&
        claim.choice == v1::UNAVAILABLE)
      Lapse(Finding::CANNOT_PREEMPT, claim);
    Note(PreemptionNotes(claim, claims_, slices_));
  }

  void ExplainCrowding(const Claim& claim, bool gating) {
    if (claim.undecided) return;
    plan_.notes.push_back(Found(gating ? Finding::GATE_ALONE : Finding::PRIORITY_ALONE,
                                {.worker = claim.name,
                                 .count = claim.reserve_sms,
                                 .on_host = capacity_.host(),
                                 .causes = partition_.FixedHolders()}));
    if (!gating) Lapse(Finding::NEITHER_RESERVATION_NOR_GATE, claim);
  }

  void GrantBulk(const Claim& claim, const Partition::Part& part, v1::Grant& grant) {
    grant.set_sms(part.sms);
    grant.set_pool(part.pool);
    grant.set_pool_step(part.pool_step);
    grant.mutable_pool_groups()->Add(part.pool_groups.begin(), part.pool_groups.end());
    grant.set_low_priority(policy_.priority && !claim.no_mps);
    if ((grant.mps() || Preloads(claim)) && claim.memory_bytes == 0)
      grant.set_memory_bytes(UnreservedMemory());
    if (claim.several_gpus) {
      plan_.notes.push_back(
          Found(Finding::SEVERAL_GPUS_SLOW_SMALL_JOBS,
                {.worker = claim.name,
                 .time_ns = capacity_.slices() ? capacity_.switch_ns : 2500 * kMicrosecond}));
    }
    if ((slices_.preempting || slices_.spares_mps) && !InServer(claim))
      *grant.mutable_slices() = slices_.bulk;
    if (slices_.copies) grant.mutable_slices()->set_copy_us(abi::kCopySliceUs);
    GrantTime(claim, grant);
    if (claim.can_use_gate()) {
      const bool throttled = grant.time_permille() > 0;
      grant.set_gate_kernels((kernels_gated_ || grant.takes_turns() || throttled) &&
                             !claim.copies());
      grant.set_gate_copies(claim.copies() ? copies_gated_ || throttled
                                           : copies_gated_ && claim.mixed());
    } else if (kernels_gated_ && (claim.fixed || !claim.away)) {
      plan_.lapses.push_back(
          Found(Finding::BULK_UNGATED, {.worker = claim.name, .on_host = capacity_.host()}));
    }
    if (claim.fixed && !claim.job.preload() && !capacity_.host() && UnreservedMemory() > 0 &&
        claim.fixed->memory_bytes() == 0)
      Lapse(Finding::BULK_MEMORY_UNGUARDED, claim);
  }

  void GrantTime(const Claim& claim, v1::Grant& grant) const {
    const auto can_take_turns = [&](const Claim& one) {
      return !one.realtime && !one.copies() && one.can_be_held(capacity_);
    };
    const bool weighted =
        can_take_turns(claim) && !sms_apart_ &&
        std::ranges::any_of(claims_, [&](const Claim& other) {
          return can_take_turns(other) && (other.weight != claim.weight || other.has_window);
        });
    grant.set_takes_turns(weighted || (slices_.turns && !claim.copies()));
    grant.set_paused_until_ns(claim.paused_until_ns);
    // What its SMs do not meet of its limit is taken off its time.
    const bool by_sms = InServer(claim) || (policy_.mps && capacity_.host());
    const uint32_t has = !by_sms ? capacity_.sms : claim.fixed ? claim.fixed->sms() : grant.sms();
    const auto permille = static_cast<uint32_t>(std::lround(1000 * claim.latest_limit / has));
    if (permille > 0 && permille < 1000 && claim.can_be_held(capacity_))
      grant.set_time_permille(permille);
    if (weighted || (grant.takes_turns() && grant.time_permille() > 0))
      grant.set_weight(weighted ? claim.weight : 1);
  }

  // 0, for no limit, if realtime workers have reserved none.
  uint64_t UnreservedMemory() const {
    uint64_t reserved = 0;
    for (const Claim& claim : claims_) reserved += claim.floor_bytes();
    if (reserved == 0) return 0;
    return std::max(
               (capacity_.memory_bytes - std::min(reserved, capacity_.memory_bytes)) / kMebibyte,
               uint64_t{1}) *
           kMebibyte;
  }

  // Puts back what a running command cannot change.
  void Fix(const Claim& claim, v1::Grant& grant) {
    grant.set_fixed(true);
    if (!claim.fixed) return;
    const v1::Grant& first = *claim.fixed;
    if (first.mps() != grant.mps() || first.low_priority() != grant.low_priority())
      Lapse(Finding::EARLIER_POLICY, claim);
    CopyFixedPart(first, /*command=*/true, grant);
  }

  // Bulk gets CPUs from the front and realtime from the back, so that limits keep them apart.
  void AssignCpus() {
    const std::span all(capacity_.cpus);
    const auto cpus_for = [&](uint32_t share) {
      return DivideUp(share * all.size(), capacity_.sms);
    };
    const bool partitioned = policy_.partition != Policy::Partition::kNone;
    if (reserved_ > 0 && all.size() == 1) {
      plan_.notes.push_back(Found(Finding::ONE_CPU));
    }
    for (size_t i = 0; i < claims_.size(); ++i) {
      const uint32_t headroom =
          partitioned && claims_[i].job.command() ? capacity_.headroom_sms : 0;
      const size_t for_bulk =
          std::max<size_t>(all.size() - cpus_for(std::max(reserved_, headroom)), 1);
      const size_t limit = policy_.mps ? cpus_for(claims_[i].limit_sms) : all.size();
      const auto cpus =
          claims_[i].realtime ? all.last(limit) : all.first(std::min(limit, for_bulk));
      plan_.grants[i].mutable_cpus()->Add(cpus.begin(), cpus.end());
    }
  }

  void NoteWhatIsIgnored() {
    const auto note = [&](Finding::Kind kind) {
      plan_.notes.push_back(Found(kind, {.detail = policy_.name}));
    };
    if (policy_.partition == Policy::Partition::kNone && ReservedSms(claims_) > 0) {
      note(Finding::POLICY_IGNORES_RESERVATIONS);
    }
    if (!policy_.gate && std::ranges::count(claims_, v1::GATE_ON, &Claim::gate) > 0) {
      note(Finding::POLICY_IGNORES_GATE);
    }
    for (const Claim& claim : claims_) {
      if (policy_.steered && claim.realtime && !Steers(policy_, claim))
        Note(Finding::NO_DEADLINE, claim);
    }
    bool limits = false;
    for (size_t i = 0; i < claims_.size(); ++i) {
      const Claim& claim = claims_[i];
      if ((claim.limit_sms >= plan_.grants[i].sms() || plan_.grants[i].time_permille() > 0) &&
          (claim.memory_bytes == 0 || plan_.grants[i].memory_bytes() > 0))
        continue;
      limits = true;
      if (policy_.mps) Note(Finding::LIMITS_OUTSIDE_MPS, claim);
    }
    if (limits && !policy_.mps) note(Finding::POLICY_IGNORES_LIMITS);
  }

  const Capacity& capacity_;
  const std::span<const Claim> claims_;
  const Policy& policy_;
  const Partition partition_;
  const SlicePlan slices_;

  Plan plan_;
  uint32_t reserved_ = 0;
  bool sms_apart_ = false;
  bool kernels_gated_ = false;
  bool copies_gated_ = false;
};

}  // namespace

Plan MakePlan(const Capacity& capacity, std::span<const Claim> claims, const Policy& policy) {
  std::vector<Claim> steered(claims.begin(), claims.end());
  for (Claim& claim : steered) claim.level.reset();
  Plan plan = Planner(capacity, steered, policy).Make();
  const auto has_level = [&](const Claim& claim) {
    return claim.level && (policy.steered || Steers(policy, claim));
  };
  if (!policy.steered && std::ranges::none_of(claims, has_level)) return plan;

  // What is lent to bulk must come back, and so cannot go to a command.
  Capacity lending = capacity;
  uint32_t reserved = 0;
  for (const v1::Grant& grant : plan.grants) reserved += grant.reserved_sms();
  lending.headroom_sms = std::max(capacity.headroom_sms, reserved);
  for (size_t i = 0; i < claims.size(); ++i) {
    if (!has_level(claims[i])) continue;
    Claim& claim = steered[i];
    const ProtectionLevel& level = claim.level.emplace(*claims[i].level);
    claim.reserve_sms = std::min(claim.reserve_sms, level.sms);
    if (claim.gate == v1::GATE_AUTO) claim.gate = level.gate;
    if (!level.notice) claim.job.set_due_times_known(false);
  }
  return Planner(lending, steered, policy).Make();
}

absl::Status AdmitBesideCommands(const Capacity& capacity, std::vector<Claim> held,
                                 const Claim& claim, const Policy& policy) {
  const auto fixed_bulk = [](const Claim& other) { return !other.realtime && other.fixed; };
  if (claim.realtime || claim.no_mps || std::ranges::none_of(held, fixed_bulk))
    return absl::OkStatus();
  const Plan before = MakePlan(capacity, held, policy);
  held.push_back(claim);
  const Partition partition(capacity, held, policy);
  uint32_t reserved = 0;
  for (const v1::Grant& grant : before.grants) reserved += grant.reserved_sms();
  if (reserved <= partition.Reservable() && !partition.Divide(reserved).starved)
    return absl::OkStatus();
  const std::optional<Finding> note = partition.Divide(reserved).note;
  return NoRoom(
      "{} for life, and the rest is kept free for realtime work{}. Percentages cannot overlap, so "
      "start each bulk command with a --limit, or let all of them share a pool",
      Listed(FindingTexts(partition.FixedHolders())), note ? " (" + FindingText(*note) + ")" : "");
}

absl::Status CheckReservationCounts(const Capacity& capacity, std::span<const Claim> claims,
                                    size_t position, uint32_t had, const Policy& policy) {
  const Claim& claim = claims[position];
  const Plan plan = MakePlan(capacity, claims, policy);
  if (claim.reserve_sms < had || plan.grants[position].reserved_sms() > 0) return absl::OkStatus();
  Findings causes = plan.notes;
  std::erase_if(causes, [&](const Finding& note) {
    return note.worker() != claim.name && note.kind() != Finding::POLICY_IGNORES_RESERVATIONS;
  });
  return Failed("that would have no effect, and nothing has been changed: {}",
                causes.empty() ? claim.name + " runs outside MPS, where no SMs can be kept free"
                               : Join(FindingTexts(causes), "; "));
}

}  // namespace gpulane
