// The gate: shared memory through which realtime workers pause bulk work at kernel boundaries.
// This header is the specification. There is one gate for each device. Each worker makes its own
// pages of it, and handout.h says how the others come to map them.
//
// Every bulk worker has a lane, whose word its streams wait on before they launch. Every realtime
// worker is a holder, with one bit in each lane's word and a lease. A lane is open while no bit is
// set. Because each lane has its own word, a holder can close each just as early as that worker's
// kernels require, and one lane can be forced open without the others.
//
// A lane has two further words, for work that is known to be short. Ahead of an announced job they
// close later than the first, so that short kernels run on while long ones have stopped.
//
// A wait on the GPU has no timeout. Each lane's watchdog therefore clears the bits of holders whose
// lease has run out, and forces the lane open for its minimum share and to drain. Neither needs the
// coordinator, which only hands out the slots. All atomics here are sequentially consistent.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace gpulane::abi {

// Unlike a bool, it may hold any bits.
using Flag = std::atomic<uint8_t>;

// The largest page that Linux uses on this processor.
#ifdef __x86_64__
inline constexpr size_t kPageBytes = 4096;
#else
inline constexpr size_t kPageBytes = 65536;
#endif

inline constexpr uint32_t kHolders = 30;
inline constexpr uint32_t kLanes = 48;

// Bits 0 to 29 of a lane's word are the holders'; the top two force it open. The GPU's cyclic
// "greater or equal" against kPassValue holds for 0 and for any forced word, and for no other.
inline constexpr uint32_t kForcedOpen = 0xc0000000;
inline constexpr uint32_t kPassValue = 0x80000001;
// One of those two bits alone closes it, outside its share of the time.
inline constexpr uint32_t kOutOfTurn = 0x40000000;
constexpr bool Passes(uint32_t word) { return static_cast<int32_t>(word - kPassValue) >= 0; }

// The longest work that may wait on each of a lane's words. The first word serves any.
inline constexpr std::array<int64_t, 3> kGradeSpansNs = {INT64_MAX, 500'000, 250'000};
inline constexpr uint32_t kGrades = kGradeSpansNs.size();

// Bulk workers take turns where they have different weights, and where short time slices would
// leave two contexts nothing but switching. All MPS clients are one context.
enum Turn : uint8_t { kNoTurns, kTurnOfMps, kOwnTurn };

inline constexpr uint16_t kWholeTime = 1000;

// When a lane is open, as far as its share of the time goes; turns.h works that out.
struct alignas(8) TimeRule {
  Turn turn = kNoTurns;
  uint8_t weight = 1;
  uint16_t limit = 0;  // The most that it may have, out of kWholeTime; 0 for all.
  // A worker with several GPUs has this stretch of each cycle on all of them, in the same unit.
  uint16_t window_begin = 0;
  uint16_t window_length = 0;

  bool operator==(const TimeRule&) const = default;
};

// An MPS server takes no more clients.
inline constexpr uint32_t kMembers = 48;

// Of one process, for collectives.
inline constexpr uint32_t kCountedStreams = 4;

// How far one stream of a lane's worker has come with its collectives, which its process numbers.
struct CollectiveCounts {
  // From the GPU.
  std::atomic<uint32_t> entered;
  std::atomic<uint32_t> finished;
  // The last that may begin.
  std::atomic<uint32_t> permitted;

  // The GPU compares counts cyclically.
  static constexpr uint32_t kFarAhead = 1U << 30;
  bool held() const { return static_cast<int32_t>(permitted - entered) < int32_t{kFarAhead / 2}; }
  void Hold() { permitted = entered.load(); }
  void Release() { permitted = entered + kFarAhead; }
};

// Written by its bulk worker and by the realtime workers. No other bulk worker has it.
class alignas(kPageBytes) Lane {
 public:
  CollectiveCounts& collectives(uint32_t member, uint32_t stream) {
    return collectives_[member][stream];
  }
  void ReleaseCollectives() {
    for (auto& streams : collectives_) {
      for (CollectiveCounts& counts : streams) {
        if (counts.held()) counts.Release();
      }
    }
  }

  // What a stream waits on.
  const void* word_address(uint32_t grade = 0) const {
    return grade == 0 ? static_cast<const void*>(&state_) : &short_words_[grade - 1];
  }
  uint32_t word(uint32_t grade = 0) const {
    return grade == 0 ? static_cast<uint32_t>(state_.load()) : short_words_[grade - 1].load();
  }
  // The bits that are set in any of its words.
  uint32_t bits() const { return word(0) | word(1) | word(2); }

  // Changes every word. Returns the first as it was.
  uint32_t Change(uint32_t set, uint32_t clear, int64_t now_ns) {
    for (uint32_t grade = 1; grade < kGrades; ++grade) ChangeGrade(grade, set, clear, now_ns);
    return ChangeGrade(0, set, clear, now_ns);
  }

  uint32_t ChangeGrade(uint32_t grade, uint32_t set, uint32_t clear, int64_t now_ns) {
    if (grade > 0) {
      std::atomic<uint32_t>& word = short_words_[grade - 1];
      uint32_t before = word.load();
      while (!word.compare_exchange_weak(before, (before | set) & ~clear)) {
      }
      return before;
    }
    uint64_t before = state_.load();
    while (!state_.compare_exchange_weak(before, Changed(before, set, clear, now_ns))) {
    }
    return static_cast<uint32_t>(before);
  }

  // A clock that runs only while the first word is closed, in microseconds. It wraps; use
  // differences.
  uint32_t ClosedClockUs(int64_t now_ns) const {
    const uint64_t state = state_.load();
    return static_cast<uint32_t>(state >> 32) +
           (Passes(static_cast<uint32_t>(state)) ? 0 : Us(now_ns));
  }

 private:
  static uint32_t Us(int64_t ns) { return static_cast<uint32_t>(ns / 1000); }

  static uint64_t Changed(uint64_t state, uint32_t set, uint32_t clear, int64_t now_ns) {
    const auto before = static_cast<uint32_t>(state);
    const uint32_t after = (before | set) & ~clear;
    auto clock = static_cast<uint32_t>(state >> 32);
    if (Passes(before) != Passes(after)) clock += Passes(after) ? Us(now_ns) : -Us(now_ns);
    return uint64_t{clock} << 32 | after;
  }

  // The word in the low half and the closed clock in the high half, so that they change together.
  std::atomic<uint64_t> state_;
  std::array<std::atomic<uint32_t>, kGrades - 1> short_words_;
  std::array<std::array<CollectiveCounts, kCountedStreams>, kMembers> collectives_;
};

inline constexpr int64_t kWorkedStepNs = 5'000'000;
// In its place for a lane that takes turns, so that an idle one soon gives up its own.
inline constexpr int64_t kTurnStepNs = 1'000'000;

// Written only by the lane's bulk worker.
struct alignas(kPageBytes) LaneFacts {
  // Its jobs so far. If it is killed, those that it has not reported are counted as lost.
  std::atomic<uint64_t> jobs;
  // The longest that its worker runs between two waits: the notice that this lane needs.
  std::atomic<int64_t> span_ns;
  // Holds that were taken away because their lease had run out.
  std::atomic<uint64_t> expired_holds;
  // When its worker last had work in flight, to within kWorkedStepNs. 0 if it may always have.
  std::atomic<int64_t> worked_ns;
  // When it was last forced open.
  std::atomic<int64_t> forced_ns;
  // Like `span_ns`, with no rare kernel left out; 0 if that is all there is to go by.
  std::atomic<int64_t> longest_ns;
  Flag out_of_turn;
  // Until then it runs on outside its turn, since a peer on another GPU waits for it.
  std::atomic<int64_t> overtime_until_ns;
};

// Written only by its realtime worker.
struct alignas(kPageBytes) Holder {
  std::atomic<uint64_t> jobs;  // As in LaneFacts.
  // Written before any bit is set, so a watchdog that has seen the bit sees this lease or a later.
  std::atomic<int64_t> lease_until_ns;
  // When it last had work in flight that does not fit in its reservation.
  std::atomic<int64_t> worked_ns;
};

// The gate as one process sees it. A slot that no worker has reads as zeroes.
struct Gate {
  // These four are the process's own copy of the coordinator's roster.
  std::atomic<uint64_t> holders_in_use;
  // One bit for each lane in use, by what its worker occupies: SMs, or a copy engine.
  std::atomic<uint64_t> kernel_lanes;
  std::atomic<uint64_t> copy_lanes;
  std::array<std::atomic<TimeRule>, kLanes> rules;

  std::array<Holder, kHolders> holders;
  std::array<LaneFacts, kLanes> facts;
  std::array<Lane, kLanes> lanes;
};

// A worker's place in the gate.
struct GateTicket {
  uint32_t slot = 0;  // Of a holder or of a lane, by its class.
  int64_t lease_ns = 0;
};

// Calls `visit` with the number of each bit that is set below `limit`.
template <typename Visitor>
void ForEachBit(uint64_t bits, uint32_t limit, Visitor&& visit) {
  for (bits &= (uint64_t{1} << limit) - 1; bits != 0; bits &= bits - 1) {
    visit(static_cast<uint32_t>(std::countr_zero(bits)));
  }
}

// Takes from a lane the bits of holders whose lease has run out. Its bulk worker may at any time.
// A holder that renews at that very moment loses the hold for one job.
inline void ExpireLeases(Gate& gate, uint32_t lane, int64_t now_ns) {
  ForEachBit(gate.lanes[lane].bits(), kHolders, [&](uint32_t holder) {
    const uint32_t bit = 1U << holder;
    if (gate.holders[holder].lease_until_ns.load() <= now_ns &&
        (gate.lanes[lane].Change(0, bit, now_ns) & bit) != 0) {
      ++gate.facts[lane].expired_holds;
    }
  });
}

// Opens every lane as far as this holder goes.
inline void ReleaseHolder(Gate& gate, uint32_t holder, int64_t now_ns) {
  for (Lane& lane : gate.lanes) {
    if ((lane.bits() >> holder & 1) != 0) lane.Change(0, 1U << holder, now_ns);
  }
}

static_assert(std::endian::native == std::endian::little, "the GPU reads a lane's low half");
static_assert(sizeof(Lane) == kPageBytes && sizeof(LaneFacts) == kPageBytes &&
              sizeof(Holder) == kPageBytes);
static_assert(Passes(0) && Passes(kForcedOpen) && Passes(UINT32_MAX));
static_assert(!Passes(1) && !Passes(kOutOfTurn) && !Passes(~kForcedOpen));

}  // namespace gpulane::abi
