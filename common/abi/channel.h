// The shared memory between gpuworker (the supervisor) and its worker's processes. This header and
// records.h are the specification: fixed widths and no pointers. handout.h says how a process gets
// it.
//
// A worker has one channel for each of its GPUs. What concerns them all is in the first.
//
// A process that uses the device becomes a member by taking a POSIX lock on the byte with its
// member's number. The lock ends with the process, however that ends, and tells the supervisor its
// pid. The supervisor trusts nothing that it reads here, and a member carries on if the supervisor
// is gone. The coordinator then passes on the grant in its place.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "common/abi/clock.h"
#include "common/abi/gate.h"
#include "common/abi/gpus.h"
#include "common/abi/records.h"
#include "common/abi/slices.h"

namespace gpulane::abi {

// Holds a WorkerAddress.
inline constexpr const char* kChannelVariable = "GPULANE_CHANNEL";
// Set if a process is to fail rather than use the GPU outside its grant.
inline constexpr const char* kRequireVariable = "GPULANE_REQUIRE_PROTECTION";
// Holds "SHOWN=UUIDS": the worker's GPUs as CUDA_VISIBLE_DEVICES names them, and as the driver must
// see them.
inline constexpr const char* kGpuVariable = "GPULANE_GPU";
// Holds the members of gpulane_calibration, with spaces between.
inline constexpr const char* kCalibrationVariable = "GPULANE_CALIBRATION";

// A supervisor beats every 10 ms. One that is silent for longer has been killed or suspended.
inline constexpr int64_t kHeartbeatPatienceNs = 1'000'000'000;

// An SM runs 16 warps of dependent arithmetic as fast as one: 4 schedulers, 4 cycles of latency.
// Half as many again still counts as about as fast.
inline constexpr uint64_t kWarpsPerSm = 24;

inline constexpr uint32_t kMostStreams = 16;
// The largest transfer that a realtime worker makes with a kernel, on a GPU with no calibration.
inline constexpr uint64_t kDefaultKernelCopyBytes = 1 << 20;

// Text with one writer. A reader may see a mix of the old and the new, and never reads past it.
template <size_t kSize>
class SharedText {
 public:
  void Set(std::string_view text) {
    const size_t length = std::min(text.size(), kSize);
    for (size_t i = 0; i < length; ++i) bytes_[i].store(text[i], std::memory_order_relaxed);
    length_.store(length, std::memory_order_release);
  }
  std::string Get() const {
    std::string text(std::min<size_t>(length_.load(std::memory_order_acquire), kSize), ' ');
    for (size_t i = 0; i < text.size(); ++i) text[i] = bytes_[i].load(std::memory_order_relaxed);
    return text;
  }

 private:
  std::atomic<uint32_t> length_;
  std::array<std::atomic<char>, kSize> bytes_;
};

// What a member's problem keeps from holding in it. As gpulane.v1.Member.Part.
enum class Part : uint32_t { kLibrary, kPool, kMps };

// What a bulk program's work waits at the gate for. Each level includes the one before.
enum GateLevel : uint32_t { kUngated, kCopiesGated, kAllGated };

// The time in which any member was busy. It wraps; use Since.
class BusyClock {
 public:
  void Enter(int64_t now_ns) { Step(1, now_ns); }
  void Leave(int64_t now_ns) { Step(-1, now_ns); }

  uint64_t Read(int64_t now_ns) const {
    const uint64_t state = state_.load();
    return (state & ~kCount) + ((state & kCount) == 0 ? 0 : Ticks(now_ns));
  }
  static int64_t Since(uint64_t earlier, uint64_t later) {
    return static_cast<int64_t>(later - earlier) >> kCountBits;
  }

 private:
  static constexpr int kCountBits = 8;
  static constexpr uint64_t kCount = (1 << kCountBits) - 1;
  static uint64_t Ticks(int64_t ns) { return static_cast<uint64_t>(ns) << kCountBits; }

  void Step(int step, int64_t now_ns) {
    uint64_t before = state_.load();
    uint64_t after = 0;
    do {
      after = before + step;
      if ((before & kCount) == 0) after = step > 0 ? after - Ticks(now_ns) : before;
      if ((before & kCount) == 1 && step < 0) after += Ticks(now_ns);
    } while (!state_.compare_exchange_weak(before, after));
  }

  // The busy members below and the time above, so that they change together.
  std::atomic<uint64_t> state_;
};

// Which SMs a pool has. worker.proto explains these, as `sms`, `pool_step` and `pool_groups`.
struct PoolShape {
  static constexpr uint32_t kMostGroups = 256;

  uint32_t sms = 0;  // 0 for no pool.
  uint32_t step = 0;
  std::array<uint64_t, kMostGroups / 64> groups = {};  // A bit for each.

  void Add(uint32_t group) { groups.at(group / 64) |= uint64_t{1} << group % 64; }
  bool Has(uint32_t group) const { return (groups.at(group / 64) >> group % 64 & 1) != 0; }
  bool names_groups() const { return groups != decltype(groups){}; }
  bool operator==(const PoolShape&) const = default;
};

// Where a command's processes run.
struct Placement {
  PoolShape pool;
  uint8_t mps;  // As a Flag.
};

// A command's placement may be left open until its first process initialises CUDA. That process
// asks. The supervisor answers, unless it or the process gives up first; each does so by exchanging
// kAsked.
enum class Opening : uint32_t { kFirstStands, kUnasked, kAsked, kAnswered, kGivenUp };

// What a member has used, as far as that bears on pausing and parking it.
enum Usage : uint32_t { kManagedMemory = 1, kSharedMemory = 2, kCollectives = 4 };

// The highest of a count that each of a worker's ranks offers again and again.
struct Lead {
  // An offer that is older than this is out of date.
  static constexpr int64_t kFreshNs = 20'000'000;

  void Offer(uint32_t own, int64_t now_ns) {
    if (own < count && offered_ns > now_ns - kFreshNs) return;
    count = own;
    offered_ns = now_ns;
  }

  std::atomic<uint32_t> count;
  std::atomic<int64_t> offered_ns;
};

// Written by whoever holds its lock.
struct alignas(64) Member {
  Flag in_use;
  Flag preloaded;
  Flag mps;
  Flag has_context;
  Flag threadless;  // It could not start its thread, and so cannot wait for its work as it dies.
  Flag slices_failed;
  Flag busy;                  // Realtime: whether the channel's `busy` counts it.
  std::atomic<uint32_t> sms;  // 0 until it is known.
  // Since when the process has been waiting for its GPU work, in order to exit; else 0.
  std::atomic<int64_t> leaving_since_ns;
  // Realtime: the lanes that it holds closed. All members share the worker's one bit in each.
  std::atomic<uint64_t> held_lanes;
  std::atomic<int64_t> span_ns;     // Bulk: the longest time between two waits.
  std::atomic<int64_t> stalled_ns;  // For how long its work in flight has made no progress.
  std::atomic<uint64_t> memory_bytes;
  // The last generation of the grant under which it was paused, with no work in flight.
  std::atomic<uint64_t> rested_generation;
  std::atomic<uint32_t> usage;
  std::atomic<Part> problem_part;
  SharedText<248> problem;  // Reads on from "process N ".

  // The supervisor takes these by exchanging them for 0.
  alignas(64) std::atomic<uint64_t> launches;
  // When its thread last ran; 0 until it has had work.
  std::atomic<int64_t> tended_ns;
  std::atomic<int64_t> longest_ns;   // As in LaneFacts.
  std::atomic<uint32_t> widest_sms;  // Realtime: what its largest launch needs.
  // Bulk: by level, its streams and jobs with work in flight that was launched at that level. It
  // counts one before it reads the level for the last time, so that whoever raises the level and
  // then finds none here knows that all its work heeds the new one.
  std::array<std::atomic<uint32_t>, kAllGated> backlog;

  // Whether its thread has not run for long.
  bool Suspended(int64_t now_ns) const { return tended_ns < now_ns - 2 * kSecond; }

  void Reset() {
    preloaded = mps = has_context = threadless = busy = slices_failed = false;
    widest_sms = usage = 0;
    backlog[kUngated] = backlog[kCopiesGated] = 0;
    sms = 0;
    held_lanes = memory_bytes = rested_generation = 0;
    leaving_since_ns = span_ns = stalled_ns = tended_ns = longest_ns = 0;
    problem.Set("");
  }
};

enum class Command : uint32_t { kWait, kRun, kDrain };

enum class Phase : uint32_t {
  kStarting,
  kReady,      // The device is open and a first job's result was right.
  kRunning,    // `Progress::measure_from_ns` is set.
  kFinishing,  // The schedule has ended, and its last jobs are in flight.
  kDrained,    // Stopped on request; another job process may carry on.
  kDone,
  kFailed,  // `error` says why.
  kLost,    // The same, where the device was at fault and another job process may carry on.
};

// The part of a grant that a running job process takes up between jobs.
struct Settings {
  int32_t stream_priority;
  PoolShape pool;
  Slices slices;
  uint64_t kernel_copy_bytes;
  // worker.proto explains these.
  uint32_t home_sms;
  bool gate_kernels;
  bool gate_copies;
  bool notice;
  // Realtime: whether SMs are kept free for it, and whether its job needs more than those.
  bool reserved;
  bool outgrows_reservation;

  bool gated() const { return gate_kernels || gate_copies; }
};

// Where the schedule stands, so that the next job process carries on from there.
struct Progress {
  std::atomic<int64_t> measure_from_ns;  // The end of warm-up; 0 before the first job.
  std::atomic<int64_t> next_due_ns;
  std::atomic<uint64_t> arrivals;   // Jobs that have come due, warm-up included.
  std::atomic<uint64_t> counted;    // Those of them after warm-up.
  std::atomic<uint64_t> in_flight;  // Counted jobs that have no record yet.
};

// What only a built-in workload needs, since it is told when to run, changes its pool while it
// runs, and may be carried on by a new process. It has one process at a time, which is also a
// member.
struct BuiltIn {
  // From the supervisor, before the process starts.
  int32_t supervisor_pid;
  std::array<char, 256> last_figures;  // The path of the worker's file.

  // From the supervisor. It writes `settings` only while `applied_generation` equals `generation`
  // or no process exists, and then raises `generation` (release), so no reader sees a mix.
  alignas(64) std::atomic<Command> command;
  std::atomic<uint64_t> generation;
  Settings settings;

  // From the process. `applied_generation` (release) publishes its member's `sms` and `mps`;
  // `phase` (release) publishes `error`.
  alignas(64) std::atomic<Phase> phase;
  std::atomic<uint64_t> applied_generation;
  std::atomic<int64_t> shortest_run_ns;  // Realtime.
  // By this process, warm-up included. They show whether it is stuck.
  std::atomic<uint64_t> jobs_submitted;
  std::atomic<uint64_t> jobs_ended;
  std::atomic<uint64_t> reference_ns;  // How long the CPU takes over the same job; 0 if not known.
  // After warm-up. The supervisor takes these by exchanging them for 0.
  std::array<std::atomic<uint64_t>, kSums> sums_ns;
  std::array<char, 1024> error;

  alignas(64) Progress progress;
  // At the shortest period it holds 300 ms of records.
  RingOf<1 << 15> records;
};

struct Channel {
  using Ring = RingOf<4096>;

  // From the supervisor, before the first process starts.
  SharedText<48> gpu_uuid;                     // Empty for the host device.
  std::array<SharedText<48>, kMostGpus> gpus;  // All of the worker's.
  uint32_t gpu_count;
  GateTicket gate;
  double bulk_minimum_share;
  int64_t grace_ns;
  int64_t period_ns;  // If not 0, each burst announces the next for this much later.
  Placement first;
  SharedText<4096> no_mps_directory;
  uint64_t memory_bytes;  // What the program is told that the GPU has; 0 for the truth.
  uint32_t anchor_sms;    // 0 for none.
  Flag realtime;
  Flag notice;  // Whether announcements count.

  // From the supervisor, at any time. Each stands by itself.
  alignas(64) std::atomic<uint64_t> generation;  // Of the grant.
  std::atomic<int32_t> stream_priority;
  Flag gate_kernels;
  Flag gate_copies;
  std::atomic<uint32_t> reserved_sms;
  std::atomic<Slices> slices;
  std::atomic<int64_t> switch_ns;  // As gpulane.v1.Grant's `switch_us`.
  std::atomic<uint64_t> spare_memory_bytes;
  std::atomic<int64_t> paused_until_ns;  // As in gpulane.v1.Grant.
  Flag parked;                           // Its processes have no contexts on the GPU.
  // Realtime: keep the gate closed for this long after the next job, so that later ones run alone.
  // A member takes it by exchanging it for 0.
  std::atomic<int64_t> solo_pause_ns;
  alignas(64) std::atomic<int64_t> heartbeat_ns;
  SharedText<1024> unprotected;  // Why; empty if the worker is protected.

  alignas(64) std::atomic<Opening> opening;
  Flag framework;      // From a member, before it asks.
  Placement answered;  // From the supervisor, before it answers.

  // From any member. Once one has marked a job, bursts are no longer recorded.
  alignas(64) Flag marks_jobs;
  Flag calls_library;
  // When it was last asked to end. For its grace from then on, no pause holds it.
  std::atomic<int64_t> signalled_ns;
  // In the first channel: when any process last had a collective queued, and when one was last
  // inside one outside its worker's turn.
  std::atomic<int64_t> collective_queued_ns;
  std::atomic<int64_t> collective_overdue_ns;
  // Of collectives: those launched by a rank that has one queued, and those begun on each stream.
  Lead launched_lead;
  std::array<Lead, kCountedStreams> entered_leads;
  std::atomic<uint32_t> members_used;  // No member from this number on has been.
  alignas(64) BusyClock busy;          // Realtime: the time for which it needed the device.
  HoldLog holds;

  std::array<Member, kMembers> members;
  // A ring takes memory only once it is used.
  alignas(4096) std::array<Ring, kMembers> rings;
  alignas(4096) BuiltIn built_in;

  const Placement& placement() const { return opening == Opening::kAnswered ? answered : first; }

  GateLevel gate_level() const {
    if (gate_kernels) return kAllGated;
    return gate_copies ? kCopiesGated : kUngated;
  }

  bool Signalled(int64_t now_ns) const {
    const int64_t at_ns = signalled_ns;
    return at_ns != 0 && at_ns > now_ns - grace_ns;
  }

  // One load, unless a pause has been ordered.
  bool Paused() const {
    const int64_t until_ns = paused_until_ns;
    return until_ns != 0 && NowNs() < until_ns && (parked || !Signalled(NowNs()));
  }

  // Whether gpuworker has been killed or suspended.
  bool Untended(int64_t now_ns) const {
    return heartbeat_ns.load(std::memory_order_relaxed) < now_ns - kHeartbeatPatienceNs;
  }

  // Whether the grant holds for all work in flight, and not just for what is launched from now on.
  // Nothing follows a suspended member's work, which ends by itself.
  bool GrantHolds(int64_t now_ns) const {
    const uint32_t level = gate_level();
    const bool paused = Paused();
    // While word of a collective is fresh, a rank that has come to rest may still go on to it.
    if (paused && collective_queued_ns > now_ns - 2 * Lead::kFreshNs) return false;
    for (uint32_t i = 0; i < std::min(members_used.load(), kMembers); ++i) {
      if (members[i].Suspended(now_ns)) continue;
      if (paused && members[i].rested_generation != generation) return false;
      for (uint32_t weaker = 0; weaker < level; ++weaker) {
        if (members[i].backlog[weaker] > 0) return false;
      }
    }
    return true;
  }

  // Whether members have begun to exit, and no other has used the device. All of them wait on the
  // same lane, so only then can it be forced open for those that leave.
  bool OnlyLeaversWork() const {
    return !AnyStayerWorks() &&
           AnyMember([](const Member& one) { return one.leaving_since_ns != 0; });
  }
  bool AnyStayerWorks() const {
    return AnyMember(
        [](const Member& one) { return one.leaving_since_ns == 0 && one.tended_ns != 0; });
  }

  bool AnyMember(bool (*test)(const Member&)) const {
    return std::any_of(members.begin(), members.begin() + std::min(members_used.load(), kMembers),
                       test);
  }
};

// The lock that stands for a member.
inline flock MemberLock(uint32_t member, short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = member, .l_len = 1};
}

static_assert(std::is_standard_layout_v<Channel> && sizeof(Member) == 448);
static_assert(std::atomic<Slices>::is_always_lock_free);

}  // namespace gpulane::abi
