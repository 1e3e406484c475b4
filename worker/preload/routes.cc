// Puts this library on each of a program's routes to the driver: direct linking, cuGetProcAddress,
// and with symbols.cc, dlsym.

#include "worker/preload/routes.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <string_view>
#include <utility>

#include "worker/preload/entry_points.h"
#include "worker/preload/unknown_functions.h"

namespace gpulane::preload {
namespace {

constexpr int kNotSupported = 801;

struct EntryPoint {
  std::string_view name;
  Handler* handler;
  int subject = Call::kNoStream;
  bool per_thread = false;  // If so, it follows its twin in the list.
};

#define GPULANE_PLAIN(name, ...) EntryPoint{#name, __VA_ARGS__},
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

void* InDriver(const char* name, int flags) {
  static std::atomic<void*> driver = nullptr;
  if (driver == nullptr) driver = dlopen("libcuda.so.1", RTLD_NOW | flags);
  return driver == nullptr ? nullptr : RealDlsym(driver, name);
}

DriverFunction Target(Route route, size_t position) {
  void* target = targets[route][position].load(std::memory_order_relaxed);
  if (target == nullptr) {
    if (route == kLinked) target = RealDlsym(RTLD_NEXT, kEntryPoints[position].name.data());
    // A driver that was loaded by dlopen is not among the next.
    if (target == nullptr) target = InDriver(kEntryPoints[position].name.data(), 0);
    targets[route][position] = target;
    dlerror();
  }
  return reinterpret_cast<DriverFunction>(target);
}

// `call` has only its arguments.
[[gnu::noinline, gnu::flatten]] int Dispatch(Route route, size_t position, Call&& call) {
  const EntryPoint& entry = kEntryPoints[position];
  call.function = Target(route, position);
  if (entry.per_thread) call.legacy_twin = Target(route, position - 1);
  call.subject = entry.subject;
  if (call.function == nullptr) return kNotSupported;
  if (entry.handler == GetProcAddress) return GetProcAddress(call);
  // Another interposer may bring the same call back by another route.
  if (std::exchange(inside, true)) return call.Forward();
  const int result = Handle(entry.handler, call);
  inside = false;
  StopIfDying();
  return result;
}

#define GPULANE_PARAMETERS                                                                        \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l, \
      Word m, Word n

template <size_t kPosition>
int LookedUp(GPULANE_PARAMETERS) {
  return Dispatch(kLookedUp, kPosition, {{a, b, c, d, e, f, g, h, i, j, k, l, m, n}});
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

}  // namespace

bool InsideDriver() { return inside; }

void* FindInDriver(const char* name) { return InDriver(name, RTLD_NOLOAD); }

bool StandsInFor(std::string_view name) { return PositionOf(name) < kCount; }

void* HandOut(const char* name, void* function) {
  if (StandsInFor(name)) return StandIn(PositionOf(name), function);
  NoteUnknownFunction(name);
  return function;
}

// The driver chooses a function by version and flags. Its address says which one that is, so a
// version with an unknown signature is never mistaken for a known one.
int GetProcAddress(Call& call) {
  const int result = call.Forward();
  const auto* name = call.Get<const char*>(0);
  auto* function = call.Get<void**>(1);
  if (result != 0 || name == nullptr || function == nullptr || *function == nullptr) return result;
  for (size_t position = 0; position < kCount; ++position) {
    const std::string_view known = kEntryPoints[position].name;
    if (IsFormOf(known, name) && FindInDriver(known.data()) == *function) {
      *function = StandIn(position, *function);
      return result;
    }
  }
  // Another interposer may have brought this call here before, and be passing on a stand-in.
  Dl_info ours = {};
  Dl_info theirs = {};
  dladdr(reinterpret_cast<void*>(Dispatch), &ours);
  dladdr(*function, &theirs);
  const bool obsolete = FindInDriver(name) == *function && !IsUnknownWork(name);
  dlerror();
  if (IsWork(name) && !obsolete && ours.dli_fbase != theirs.dli_fbase) NoteUnknownFunction(name);
  return result;
}

// NOLINTBEGIN(readability-identifier-naming): these names are the driver's.
extern "C" {

// With one @, the version is a hidden one. The dynamic linker binds a program's calls to the first
// version that a library defines, hidden or not, while dlsym passes over it.
#define GPULANE_EXPORT(name)                                                           \
  int gpulane_export_##name(GPULANE_PARAMETERS) {                                      \
    constexpr size_t kPosition = PositionOf(#name);                                    \
    return Dispatch(kLinked, kPosition, {{a, b, c, d, e, f, g, h, i, j, k, l, m, n}}); \
  }                                                                                    \
  asm(".symver gpulane_export_" #name ", " #name "@GPULANE");
#define GPULANE_EXPORT_PLAIN(name, ...) GPULANE_EXPORT(name)
#define GPULANE_EXPORT_STREAM(name, ...) GPULANE_EXPORT(name) GPULANE_EXPORT(name##_ptsz)
#define GPULANE_EXPORT_IMPLIED(name, ...) GPULANE_EXPORT(name) GPULANE_EXPORT(name##_ptds)
GPULANE_ENTRY_POINTS(GPULANE_EXPORT_PLAIN, GPULANE_EXPORT_STREAM, GPULANE_EXPORT_IMPLIED)

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace gpulane::preload
