#pragma once

#include "common/abi/gate.h"

namespace gpulane {

// A view of a worker's place in its device's gate, which must outlive it.
struct GatePlace {
  abi::Gate& gate;
  abi::GateTicket ticket;

  abi::SlotOwner& owner(bool realtime) const {
    return realtime ? gate.holders[ticket.slot].owner : facts().owner;
  }

  // For a bulk worker.
  abi::Lane& lane() const { return gate.lanes[ticket.slot]; }
  abi::LaneFacts& facts() const { return gate.facts[ticket.slot]; }
  void ExpireLeases(int64_t now_ns) const { abi::ExpireLeases(gate, ticket.slot, now_ns); }
};

}  // namespace gpulane
