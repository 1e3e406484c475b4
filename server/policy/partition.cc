#include "server/policy/partition.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/reports/grant_text.h"

namespace gpulane {

Partition::Partition(const Capacity& capacity, std::span<const Claim> claims, const Policy& policy)
    : capacity_(capacity), claims_(claims), policy_(policy) {
  // Pools lie within one another, while a cap is not a place and adds to them.
  uint32_t widest_pool = 0;
  uint32_t caps = 0;
  for (size_t i = 0; i < claims.size(); ++i) {
    const Claim& claim = claims[i];
    if (claim.realtime) continue;
    if (!claim.fixed) {
      open_.push_back(i);
      if (claim.job.preload() && capacity.least_cluster_pool > 0) pool_step_ = kClusterStep;
    } else if (claim.fixed->pool() || capacity.host()) {
      widest_pool = std::max(widest_pool, claim.fixed->sms());
    } else {
      caps += claim.fixed->sms();
    }
  }
  covered_ = std::min(widest_pool + caps, capacity.sms);
  // Pools leave the same SMs free only if they are cut in the same way.
  for (const Claim& claim : claims) {
    if (claim.fixed && claim.fixed->pool()) pool_step_ = claim.fixed->pool_step();
  }
}

uint32_t Partition::Reservable() const {
  const bool pooled = policy_.partition == Policy::Partition::kPool && PoolObstacle(0).empty();
  const uint32_t needed =
      covered_ + (pooled || capacity_.host() ? 0 : open_.size() * capacity_.step());
  return capacity_.sms - std::min(needed, capacity_.sms);
}

std::string Partition::FixedHolders() const {
  std::vector<std::string> holders;
  for (const Claim& claim : claims_) {
    if (claim.realtime || !claim.fixed) continue;
    holders.push_back(
        fmt::format("{} has {}", claim.name, SmsText(claim.fixed->sms(), capacity_.host())));
  }
  if (holders.size() > 2)
    return fmt::format("{} commands have {} for life", holders.size(),
                       SmsText(covered_, capacity_.host()));
  return Join(holders, " and ") + " for life";
}

std::string Partition::PoolObstacle(uint32_t reserved) const {
  if (capacity_.host()) return "";
  if (capacity_.pool_step == 0) return "this driver makes no green contexts";
  for (const Claim& claim : claims_) {
    if (claim.realtime) continue;
    if (claim.fixed) {
      if (claim.fixed->thread_percent() > 0) return claim.name + " has a percentage for life";
    } else if (claim.job.command() && !claim.job.preload()) {
      return claim.name + " runs without the preload library";
    } else if (PoolFor(claim, reserved) == 0) {
      return fmt::format("a pool here has at least {} SMs",
                         pool_step_ == 0 ? capacity_.pool_step : capacity_.least_cluster_pool);
    }
  }
  return "";
}

uint32_t Partition::KeptFrom(const Claim& claim, uint32_t reserved) const {
  return claim.job.command() ? std::max(reserved, capacity_.headroom_sms) : reserved;
}

// A limit makes a worker's pool a part of the others'.
uint32_t Partition::PoolFor(const Claim& claim, uint32_t reserved) const {
  const uint32_t sms = std::min(capacity_.sms - KeptFrom(claim, reserved), claim.limit_sms);
  if (sms == capacity_.sms) return sms;
  if (pool_step_ == 0) return sms / capacity_.pool_step * capacity_.pool_step;
  const uint32_t left_out = (capacity_.sms - sms + pool_step_ - 1) / pool_step_ * pool_step_;
  return left_out + capacity_.least_cluster_pool > capacity_.sms ? 0 : capacity_.sms - left_out;
}

Partition::Division Partition::Divide(uint32_t reserved) const {
  Division division;
  for (const Claim& claim : claims_)
    division.parts.push_back({policy_.mps ? claim.limit_sms : capacity_.sms});
  if (policy_.partition == Policy::Partition::kNone) return division;
  const bool pools = policy_.partition == Policy::Partition::kPool;
  const std::string obstacle = pools ? PoolObstacle(reserved) : "";
  if (!obstacle.empty())
    division.note = obstacle + ", so percentages stand in for the pool, as under reserve";
  if (!pools || !obstacle.empty()) {
    DealCaps(reserved, division);
    return division;
  }
  for (const size_t i : open_) {
    const uint32_t sms = PoolFor(claims_[i], reserved);
    // A built-in worker gets one even of the whole GPU, so that shrinking it needs no restart.
    const bool pool =
        !capacity_.host() &&
        (sms < capacity_.sms || (!claims_[i].job.command() && sms % capacity_.pool_step == 0));
    division.parts[i] = {sms, pool, pool ? pool_step_ : 0};
  }
  return division;
}

// A percentage is a cap, not a place: two clients at 90% cover the whole GPU. So the caps must sum
// to what is not to be kept free. They are dealt a step at a time, up to each one's limit.
void Partition::DealCaps(uint32_t reserved, Division& division) const {
  uint32_t kept = reserved;
  for (const size_t i : open_) kept = std::max(kept, KeptFrom(claims_[i], reserved));
  const uint32_t covered = capacity_.host() ? 0 : covered_;
  const uint32_t step = capacity_.step();
  uint32_t left = capacity_.sms - std::min(kept + covered, capacity_.sms);
  const bool too_few = left < open_.size() * step;
  // With nothing to keep free, there is no reason for a cap.
  if (covered == capacity_.sms || (kept == 0 && (too_few || (covered == 0 && open_.size() == 1))))
    return;
  division.starved = too_few;
  for (const size_t i : open_) division.parts[i].sms = step;
  for (uint32_t cap = step; cap <= capacity_.sms; cap += step) {
    for (const size_t i : open_) {
      if (left < step || cap > claims_[i].limit_sms) continue;
      division.parts[i].sms = cap;
      left -= step;
    }
  }
}

}  // namespace gpulane
