#pragma once

#include "worker/agent/agent.h"
#include "worker/agent/mechanisms/memory/guard.h"
#include "worker/preload/entry_points.h"
#include "worker/preload/graph_facts.h"
#include "worker/preload/handle_table.h"
#include "worker/preload/primary.h"
#include "worker/preload/traffic.h"

namespace gpulane::preload {

// What the handlers share on one GPU. Like the agent, it is never destroyed, and is made afresh
// after a fork.
struct Hooks {
  explicit Hooks(Agent& process) : agent(process) {}
  static Hooks& Of(Agent& agent);
  static Hooks& Get() { return Of(Agent::Get()); }
  // Null for a device that is not the worker's.
  static Hooks* OfDevice(CUdevice device);
  // For a handle that may be another GPU's than that of this thread's context.
  template <typename Visitor>
  static void ForEach(Visitor visit) {
    for (uint32_t part = 0; part < (Agent::Of(0).has_siblings() ? abi::kMostGpus : 1); ++part) {
      if (Agent* agent = Agent::IfMade(part)) visit(Of(*agent));
    }
  }

  Agent& agent;
  Primary primary{agent};
  Traffic traffic{agent};
  MemoryGuard memory{agent.membership, agent.device};
  HandleTable<CUfunction, bool> collectives;
  HandleTable<CUgraphExec, GraphFacts> graphs;
  // Of the streams whose priority has been raised: what the program asked for.
  HandleTable<CUstream, int> priorities;
};

// Surrounds a call that names a stream or implies one, and gives it what the pool needs.
class OnStream {
 public:
  // Unless `ordered`, the call neither puts work on the stream nor waits for it.
  explicit OnStream(Call& call, bool ordered = true);
  // For a stream that is not itself an argument.
  OnStream(Call& call, CUstream* stream);
  OnStream(const OnStream&) = delete;
  OnStream& operator=(const OnStream&) = delete;
  ~OnStream();

  // As the driver knows it, and never null.
  CUstream stream() const { return stream_; }

 private:
  void Resolve(const Call& call, CUstream named, bool ordered);

  CUstream stream_ = nullptr;
  StreamOrder* order_ = nullptr;
};

// Forwards a call that puts work on a stream, by way of the gate.
int Submit(const Call& call, CUstream stream, const Traffic::Work& work);

// Refuses to go on in a bulk process that cannot be paused and, under --require-protection, in any
// that is outside its grant.
CUresult RefuseIfUnprotected(const Membership& membership);
// Whether this process belongs to a worker, and has a driver that gpulane can use.
bool Active(Membership& membership);

// From now on, a signal or _exit ends this process only once its GPU work has ended.
void GuardExits(const abi::Member& self);

}  // namespace gpulane::preload
