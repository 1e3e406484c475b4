#include "client/experiment/calibrate.h"

#include "client/commands/command.h"

namespace gpulane {

void AddCalibrate(const Flags& gpuctl, std::vector<Command>& commands) {
  const Flags flags =
      gpuctl.Command("calibrate", "Measure what launches and copies cost on a GPU, and store that",
                     "  gpuctl calibrate --device 1");
  const auto where = std::make_shared<Venue>();
  flags.AddText("--device", "GPU", "Where to measure (default: the first idle GPU)", where->device);
  flags.AddSwitch("--force", "Measure, without storing, although other programs are using the GPU",
                  where->force);
  const auto run = [where](const Invocation& invocation) {
    absl::Status stored;
    RETURN_IF_ERROR(invocation.Show(Calibrate(invocation.address, *where, stored)));
    return Prefixed("the result has not been stored", stored);
  };
  commands.push_back({flags, run, /*local=*/true});
}

}  // namespace gpulane
