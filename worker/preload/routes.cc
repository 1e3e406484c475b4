// Puts this library on each of a program's routes to the driver: direct linking, dlsym, and
// cuGetProcAddress.

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <string_view>
#include <utility>

#include "worker/preload/entry_points.h"

namespace gpulane::preload {
namespace {

constexpr int kNotSupported = 801;

struct EntryPoint {
  std::string_view name;
  int (*handler)(Call&);
  int stream_argument = Call::kNoStream;
  bool per_thread = false;  // If so, it follows its twin in the list.
};

#define GPULANE_PLAIN(name, handler) EntryPoint{#name, handler},
#define GPULANE_STREAM(name, handler, argument) \
  EntryPoint{#name, handler, argument}, EntryPoint{#name "_ptsz", handler, argument, true},
#define GPULANE_IMPLIED(name, handler)              \
  EntryPoint{#name, handler, Call::kImpliedStream}, \
      EntryPoint{#name "_ptds", handler, Call::kImpliedStream, true},
constexpr EntryPoint kEntryPoints[] = {
    GPULANE_ENTRY_POINTS(GPULANE_PLAIN, GPULANE_STREAM, GPULANE_IMPLIED)};
constexpr size_t kCount = std::size(kEntryPoints);

// Returns kCount if it is not one of them.
constexpr size_t PositionOf(std::string_view name) {
  return std::ranges::find(kEntryPoints, name, &EntryPoint::name) - std::begin(kEntryPoints);
}

// A linked call goes on to the next library that has the name, which may be another interposer. A
// function that was looked up in the driver goes to the driver.
enum Route { kLinked, kLookedUp };
std::array<std::array<std::atomic<void*>, kCount>, 2> targets;

[[gnu::tls_model("initial-exec")]] thread_local bool inside = false;

void* InDriver(size_t position, int flags) {
  static std::atomic<void*> driver = nullptr;
  if (driver == nullptr) driver = dlopen("libcuda.so.1", RTLD_NOW | flags);
  return driver == nullptr ? nullptr : RealDlsym(driver, kEntryPoints[position].name.data());
}

DriverFunction Target(Route route, size_t position) {
  void* target = targets[route][position].load(std::memory_order_relaxed);
  if (target == nullptr) {
    if (route == kLinked) target = RealDlsym(RTLD_NEXT, kEntryPoints[position].name.data());
    // A driver that was loaded by dlopen is not among the next.
    if (target == nullptr) target = InDriver(position, 0);
    targets[route][position] = target;
    dlerror();
  }
  return reinterpret_cast<DriverFunction>(target);
}

[[gnu::noinline]] int Dispatch(Route route, size_t position, const Arguments& arguments) {
  const EntryPoint& entry = kEntryPoints[position];
  Call call{arguments, Target(route, position),
            entry.per_thread ? Target(route, position - 1) : nullptr, entry.stream_argument};
  if (call.function == nullptr) return kNotSupported;
  if (entry.handler == GetProcAddress) return GetProcAddress(call);
  // Another interposer may bring the same call back by another route.
  if (std::exchange(inside, true)) return call.Forward();
  const int result = entry.handler == Init || Active() ? entry.handler(call) : call.Forward();
  inside = false;
  StopIfDying();
  return result;
}

#define GPULANE_PARAMETERS \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k

template <size_t kPosition>
int LookedUp(GPULANE_PARAMETERS) {
  return Dispatch(kLookedUp, kPosition, {a, b, c, d, e, f, g, h, i, j, k});
}

void* StandIn(size_t position, void* target) {
  static constexpr auto kStandIns =
      []<size_t... kPositions>(std::index_sequence<kPositions...> /*all*/) {
        return std::array<DriverFunction, kCount>{LookedUp<kPositions>...};
      }(std::make_index_sequence<kCount>());
  targets[kLookedUp][position] = target;
  return reinterpret_cast<void*>(kStandIns[position]);
}

// Whether `symbol` is `name` with some version or per-thread suffix.
bool IsFormOf(std::string_view symbol, std::string_view name) {
  return symbol.substr(0, symbol.find('_')) == name.substr(0, name.find('_'));
}

void* LookUp(void* handle, const char* name) {
  const size_t position = PositionOf(name);
  void* const in_driver = InDriver(position, RTLD_NOLOAD);
  void* const found = RealDlsym(handle, name);  // Last, so that dlerror tells of this one.
  return found != nullptr && found == in_driver ? StandIn(position, found) : found;
}

using Dlsym = void* (*)(void*, const char*);

Dlsym FindDlsym() {
  static std::atomic<void*> found = nullptr;
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"}) {
    if (found == nullptr) found = dlvsym(RTLD_NEXT, "dlsym", version);
  }
  return reinterpret_cast<Dlsym>(found.load());
}

}  // namespace

bool InsideDriver() { return inside; }

void* RealDlsym(void* handle, const char* name) {
  void* found = FindDlsym()(handle, name);
  asm volatile("" : "+r"(found));  // No tail call: RTLD_NEXT must count from this library.
  return found;
}

// The driver chooses a function by version and flags. Its address says which one that is, so a
// version with an unknown signature is never mistaken for a known one.
int GetProcAddress(Call& call) {
  const int result = call.Forward();
  const auto* name = call.Get<const char*>(0);
  auto* function = call.Get<void**>(1);
  if (result != 0 || name == nullptr || function == nullptr || *function == nullptr) return result;
  bool launches = false;
  for (size_t position = 0; position < kCount; ++position) {
    const EntryPoint& entry = kEntryPoints[position];
    if (!IsFormOf(entry.name, name)) continue;
    if (InDriver(position, RTLD_NOLOAD) == *function) {
      *function = StandIn(position, *function);
      return result;
    }
    launches = entry.handler == LaunchKernel || entry.handler == LaunchConfigured ||
               entry.handler == LaunchGraph;
  }
  dlerror();
  Dl_info ours = {};
  Dl_info theirs = {};
  dladdr(reinterpret_cast<void*>(Dispatch), &ours);
  dladdr(*function, &theirs);
  if (launches && ours.dli_fbase != theirs.dli_fbase) NoteUnknownEntryPoint(name);
  return result;
}

// NOLINTBEGIN(readability-identifier-naming): these names are the linker's and the driver's.
extern "C" {

// This library's own calls of dlsym come here, by the linker's --wrap.
void* __wrap_dlsym(void* handle, const char* name) { return RealDlsym(handle, name); }

// What dlsym finds depends on who calls it, so the stand-in below must jump, not call. This tells
// it where to. RTLD_DEFAULT and RTLD_NEXT find this library's exports by the ordinary rules.
[[gnu::used, gnu::visibility("hidden")]] Dlsym gpulane_choose_dlsym(void* handle,
                                                                    const char* name) {
  if (handle == RTLD_NEXT || name == nullptr || name[0] != 'c' || name[1] != 'u' ||
      PositionOf(name) == kCount) {
    return FindDlsym();
  }
  if (handle != RTLD_DEFAULT) return LookUp;
  // A program that asks whether the driver is loaded must not find this library in its place.
  const bool loaded =
      InDriver(PositionOf(name), RTLD_NOLOAD) != nullptr || RealDlsym(RTLD_NEXT, name) != nullptr;
  return loaded ? FindDlsym()
                : [](void* /*handle*/, const char* absent) { return RealDlsym(RTLD_NEXT, absent); };
}

#define GPULANE_EXPORT(name)                                                \
  int name(GPULANE_PARAMETERS) {                                            \
    constexpr size_t kPosition = PositionOf(#name);                         \
    return Dispatch(kLinked, kPosition, {a, b, c, d, e, f, g, h, i, j, k}); \
  }
#define GPULANE_EXPORT_PLAIN(name, ...) GPULANE_EXPORT(name)
#define GPULANE_EXPORT_STREAM(name, ...) GPULANE_EXPORT(name) GPULANE_EXPORT(name##_ptsz)
#define GPULANE_EXPORT_IMPLIED(name, ...) GPULANE_EXPORT(name) GPULANE_EXPORT(name##_ptds)
GPULANE_ENTRY_POINTS(GPULANE_EXPORT_PLAIN, GPULANE_EXPORT_STREAM, GPULANE_EXPORT_IMPLIED)

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace gpulane::preload

#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  endbr64
  push %rdi
  push %rsi
  push %rsi
  call gpulane_choose_dlsym
  pop %rsi
  pop %rsi
  pop %rdi
  jmp *%rax
  .size dlsym, . - dlsym
  .popsection
)");
#elif defined(__aarch64__)
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, %function
dlsym:
  hint 34
  stp x29, x30, [sp, -32]!
  stp x0, x1, [sp, 16]
  bl gpulane_choose_dlsym
  mov x16, x0
  ldp x0, x1, [sp, 16]
  ldp x29, x30, [sp], 32
  br x16
  .size dlsym, . - dlsym
  .popsection
)");
#else
#error "The preload library needs a stand-in for dlsym on this processor."
#endif
