// A call of the driver's. Every function that the preload library stands in for takes its arguments
// in whole words and none in a floating-point register, so one signature can forward them all,
// whichever toolkit a program was built with.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <tuple>

namespace gpulane::preload {

class StreamOrder;
struct Hooks;

using Word = uintptr_t;
// cuIpcOpenMemHandle has the most, since its handle takes eight words after the six registers. For
// a function with fewer, the rest are whatever lies there.
using Arguments = std::array<Word, 14>;
using DriverFunction = int (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
                               Word, Word, Word);

// One call of the program's, on its way to the driver.
struct Call {
  static constexpr int kNoStream = -1;
  static constexpr int kImpliedStream = -2;

  Arguments arguments;
  DriverFunction function = nullptr;
  // For a per-thread twin, the function whose default stream is the legacy one; else null.
  DriverFunction legacy_twin = nullptr;
  // Where its stream is; for a call that takes none, whatever else its handler needs.
  int subject = kNoStream;
  // Handle sets these, for the context that is current as the call begins. The second is null
  // unless that is a pool.
  Hooks* hooks = nullptr;
  StreamOrder* order = nullptr;

  template <typename T>
  T Get(size_t position) const {
    T value;
    std::memcpy(&value, &arguments[position], sizeof value);  // NOLINT(bugprone-sizeof-expression)
    return value;
  }
  void Set(size_t position, const void* pointer) {
    arguments[position] = reinterpret_cast<Word>(pointer);
  }

  int Forward() const { return std::apply(function, arguments); }
};

using Handler = int(Call& call);

// Gives the call to its handler, if this process belongs to a worker; else forwards it.
int Handle(Handler* handler, Call& call);
// After a fatal signal, keeps this thread from running any more of the program.
void StopIfDying();
// Whether this thread is inside one of these calls. Async-signal-safe.
bool InsideDriver();

}  // namespace gpulane::preload
