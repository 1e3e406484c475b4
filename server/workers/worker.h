#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "common/abi/clock.h"
#include "common/base/backoff.h"
#include "gpulane/v1/stored.pb.h"
#include "server/policy/ledger.h"
#include "server/policy/steering.h"
#include "server/policy/timetable.h"
#include "server/workers/activity.h"
#include "server/workers/pid_map.h"
#include "server/workers/process_tree.h"
#include "server/workers/recent_requests.h"

namespace gpulane {

struct Worker;

// What a worker has of one device.
struct GpuShare {
  Worker* worker = nullptr;
  size_t device = 0;  // Its position among the coordinator's.
  size_t part = 0;    // And among its worker's.
  Claim claim;
  v1::GateTicket gate;
  // The grant with its generations and variables, and the losses.
  v1::Orders orders;

  // As the worker last reported them.
  uint64_t generation = 0;
  std::optional<v1::Measured> measured;
  int64_t measured_at_ns = 0;  // When this job process first reported that.
  Activity activity;
  double held_part = 0;  // Bulk: of the last few seconds.
  TimeWindow window;
  RecentRequests recent_requests;
  std::string requests_problem;

  std::optional<Controller> controller;
  std::optional<v1::Advice> advice;
  int64_t reviewed_ns = 0;
  int64_t no_lag_ns = 0;  // Realtime: when no worker on the device was last taking up a grant.
  bool unsaved = true;    // Whether its record may be out of date.
  // Realtime: why the memory that it awaits cannot be freed; empty while it may yet be.
  std::string no_room;
  // Bulk: what was free on the device as its memory began to move.
  uint64_t free_before_move = 0;
  // When its processes last said that they have more memory, and what they had at the check before.
  int64_t memory_grew_ns = 0;
  uint64_t memory_before = 0;

  // Of memory, before it went off the GPU.
  uint64_t had_bytes() const;
  bool up_to_date() const { return generation == orders.generation(); }
  void ForgetSteering() {
    controller.reset();
    claim.level.reset();
  }
};

// As Claim::away.
inline bool IsAway(const v1::Yielding& yielding) {
  return !yielding.evicted_for().empty() || yielding.memory() == v1::Yielding::OFF_GPU;
}

// What the coordinator knows of a move of a worker's memory, beyond what its record has.
struct Move {
  // As gpulane-park's actions. One that was under way is only ever followed by a look.
  enum Action { kLook, kPark, kRestore };

  Action next = kLook;
  int64_t since_ns = 0;   // When it was last ordered out or back, or arrived.
  int64_t failed_ns = 0;  // When a move last did.
  Backoff retries;
  std::string no_room;  // Why it cannot come back yet.
};

// A tree of processes. It holds its shares for as long as any of them exists.
struct Worker {
  // `join` has the name that it was given.
  Worker(std::string its_session, v1::JoinRequest its_join, uid_t its_uid,
         const ProcessTable& table, int64_t now_ns);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  const std::string session;
  v1::JoinRequest join;
  const uid_t uid;
  int64_t joined_ns;
  ProcessTree processes;
  std::shared_ptr<PidMap> pid_map;  // Null unless it has a pid namespace of its own.
  std::list<GpuShare> shares;       // In the order in which its program numbers its GPUs.

  v1::WorkerState state = v1::STARTING;
  int64_t heard_at_ns;
  int64_t sync_after_ns = 0;      // As it was last told.
  int64_t stop_by_ns = 0;         // When its grace ends; 0 until it has been told to stop.
  std::set<pid_t> asked_to_stop;  // By the coordinator, in place of its gpuworker.
  bool terminated = false;
  bool orphan = false;  // Its supervisor had ended when it was last looked at.
  // Since when its job process has run with nobody to stop it or to pass on its new grant; else 0.
  int64_t untended_since_ns = 0;
  std::map<pid_t, std::string> strays;  // Its processes on other GPUs, and those GPUs.
  v1::Yielding yielding;
  Move move;
  bool signalled = false;    // As in SyncRequest,
  bool backing_off = false;  // and so is this.

  GpuShare& AddShare(size_t device, Claim claim);
  GpuShare& share() { return shares.front(); }
  const GpuShare& share() const { return shares.front(); }

  const std::string& name() const { return join.name(); }
  bool realtime() const { return join.class_() == v1::REALTIME; }
  bool command() const { return join.job().command(); }
  int64_t grace_ns() const { return join.grace_ms() * kMillisecond; }
  bool told_to_stop() const { return stop_by_ns != 0; }
  // The first order counts.
  void TellToStop(int64_t now_ns) {
    if (!told_to_stop()) stop_by_ns = now_ns + grace_ns();
    share().unsaved = true;
  }
  bool leaving() const { return state == v1::DRAINING || state == v1::ENDED; }
  bool stopping() const { return told_to_stop() || leaving() || signalled; }
  bool evicted() const { return !yielding.evicted_for().empty(); }
  // Whether some of its memory may be on the host.
  bool parked() const { return yielding.memory() != v1::Yielding::ON_GPU && !yielding.restarts(); }
  // Whether its program is to be stopped, or to stay so, for an eviction.
  bool sent_off() const {
    return yielding.restarts() && yielding.memory() != v1::Yielding::MOVING_BACK;
  }
  // Whether it is off the GPU, and would come back if there were room.
  bool wants_back() const {
    return yielding.memory() == v1::Yielding::OFF_GPU &&
           (yielding.paused_until_ns() == 0 || stopping());
  }
  // Whether it has no process, and may start none, for lack of memory.
  bool kept_out() const {
    return !processes.job() && (sent_off() || std::ranges::any_of(shares, [](const GpuShare& one) {
                                  return one.claim.awaits_memory;
                                }));
  }
  // Whether it has no process, and is not about to start one.
  bool absent() const { return kept_out() || (backing_off && !processes.job()); }
  bool up_to_date() const { return std::ranges::all_of(shares, &GpuShare::up_to_date); }
  bool silent(int64_t now_ns) const {
    return now_ns - heard_at_ns > std::max(3 * kSecond, 2 * sync_after_ns);
  }
  // Its gpuworker may have been suspended with it, and so cannot be the one to say.
  v1::WorkerState ShownState() const;
};

}  // namespace gpulane
