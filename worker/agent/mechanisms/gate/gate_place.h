#pragma once

#include "common/abi/gate.h"

namespace gpulane {

// A view of a worker's place in its device's gate, which must outlive it.
struct GatePlace {
  abi::Gate& gate;
  abi::GateTicket ticket;

  std::atomic<uint64_t>& jobs(bool realtime) const {
    return realtime ? gate.holders[ticket.slot].jobs : facts().jobs;
  }

  // For neighbours.h: this worker has work in flight that may keep another's waiting.
  void NoteWork(bool realtime, int64_t now_ns) const {
    std::atomic<int64_t>& worked_ns =
        realtime ? gate.holders[ticket.slot].worked_ns : facts().worked_ns;
    // Every realtime job reads a lane's facts, so they are seldom written.
    if (realtime || now_ns - worked_ns.load(std::memory_order_relaxed) >=
                        (rule() == abi::TimeRule() ? abi::kWorkedStepNs : abi::kTurnStepNs))
      worked_ns.store(now_ns, std::memory_order_relaxed);
  }

  // For a bulk worker.
  abi::Lane& lane() const { return gate.lanes[ticket.slot]; }
  abi::TimeRule rule() const { return gate.rules[ticket.slot]; }
  abi::LaneFacts& facts() const { return gate.facts[ticket.slot]; }
  // Whether it is known to have work in flight, and its gate is open.
  bool AtWork(int64_t now_ns) const {
    return facts().worked_ns > now_ns - 2 * abi::kWorkedStepNs && abi::Passes(lane().word());
  }
  void ExpireLeases(int64_t now_ns) const { abi::ExpireLeases(gate, ticket.slot, now_ns); }
};

}  // namespace gpulane
