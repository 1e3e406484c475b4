// The handlers for launching kernels.

#include "worker/preload/hooks.h"

namespace gpulane::preload {
namespace {

bool IsBulksCollective(Hooks& hooks, CUfunction kernel) {
  if (kernel == nullptr || !hooks.agent.membership.bulk()) return false;
  if (const std::optional<bool> known = hooks.collectives.Find(kernel)) return *known;
  const bool collective = IsCollective(kernel);
  hooks.collectives.Set(kernel, collective);
  return collective;
}

int Launch(const Call& call, CUstream stream, Word kernel, const Grid& grid,
           bool collective = false) {
  return Submit(call, stream,
                {.what = kernel, .size = grid.blocks, .sms = grid.Sms(), .collective = collective});
}

}  // namespace

// The driver's launch leaves the processor's caches cold, so these two are each one run of code.
[[gnu::flatten]] int LaunchKernel(Call& call) {
  const OnStream on(call);
  const auto product = [&](size_t first) {
    return uint64_t{call.Get<unsigned>(first)} * call.Get<unsigned>(first + 1) *
           call.Get<unsigned>(first + 2);
  };
  // NCCL comes this way only with its arguments in one buffer, so most launches need no look.
  const bool packed = call.arguments[9] == 0;
  return Launch(call, on.stream(), call.arguments[0],
                {product(1), product(4), call.Get<unsigned>(7)},
                packed && IsBulksCollective(*call.hooks, call.Get<CUfunction>(0)));
}

[[gnu::flatten]] int LaunchConfigured(Call& call) {
  const auto* given = call.Get<const CUlaunchConfig*>(0);
  if (given == nullptr) return call.Forward();
  CUlaunchConfig config = *given;
  const OnStream on(call, &config.hStream);
  call.Set(0, &config);
  return Launch(call, on.stream(), call.arguments[1], Grid::Of(config),
                IsBulksCollective(*call.hooks, call.Get<CUfunction>(1)));
}

// The rest are deprecated, and still work.

int LaunchOneBlock(Call& call) {
  const OnStream on(call);
  return Submit(call, on.stream(), {.what = call.arguments[0], .size = 1, .sms = 1});
}

int LaunchGrid(Call& call) {
  const OnStream on(call);
  const uint64_t blocks = uint64_t{call.Get<unsigned>(1)} * call.Get<unsigned>(2);
  return Submit(call, on.stream(), {.what = call.arguments[0], .size = blocks, .sms = blocks});
}

// On several devices at once, it is passed on as it is.
int LaunchOnDevices(Call& call) {
  const auto* given = call.Get<const CUDA_LAUNCH_PARAMS*>(0);
  if (given == nullptr || call.Get<unsigned>(1) != 1) return call.Forward();
  CUstream stream = given->hStream;
  const OnStream on(call, &stream);
  return Launch(call, on.stream(), reinterpret_cast<Word>(given->function), Grid::Of(*given));
}

}  // namespace gpulane::preload
