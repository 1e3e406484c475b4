#include "server/devices/calibration_file.h"

#include <google/protobuf/struct.pb.h>

#include <algorithm>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/gpu/nvml.h"
#include "common/os/files.h"
#include "common/wire/json.h"

namespace gpulane {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kVersion = 1;

fs::path PathOf(const fs::path& directory, const std::string& uuid) {
  return directory / fmt::format("calibration-{}.json", uuid);
}

bool Usable(const v1::Calibration& calibration) {
  const v1::Thresholds& found = calibration.thresholds();
  const auto sane = [](double us) { return us >= 0 && us < 1e6; };
  return calibration.format_version() == kVersion &&
         std::ranges::all_of(
             std::array{found.stream_floor_us(), found.graph_floor_us(), found.resident_floor_us()},
             sane) &&
         found.kernel_copy_bytes() <= 1 << 30 && found.copy_blocks() - 1 < 4096 &&
         found.copy_threads() - 1 < 1024;
}

absl::StatusOr<v1::Calibration> Read(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, 1 << 20));
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  v1::Calibration calibration;
  const bool parsed = google::protobuf::util::JsonStringToMessage(text, &calibration, options).ok();
  // A newer one need not parse as this version.
  google::protobuf::Struct loose;
  static_cast<void>(google::protobuf::util::JsonStringToMessage(text, &loose));
  if ((*loose.mutable_fields())["format_version"].number_value() > kVersion)
    return Refused("{} is from a newer gpulane; move it away to calibrate with this one",
                   path.string());
  if (!parsed || !Usable(calibration))
    return Failed("{} is damaged; run `gpuctl calibrate`", path.string());
  return calibration;
}

}  // namespace

absl::StatusOr<std::optional<v1::Thresholds>> LoadCalibration(const fs::path& directory,
                                                              const std::string& uuid) {
  const absl::StatusOr<v1::Calibration> read = Read(PathOf(directory, uuid));
  if (absl::IsNotFound(read.status())) return std::nullopt;
  RETURN_IF_ERROR(read.status());
  if (const std::string driver = DriverVersion().value_or("unknown"); driver != read->driver()) {
    Warn("{} was calibrated under driver {}, and this is {}; run `gpuctl calibrate`", uuid,
         Printable(read->driver()), driver);
  }
  return read->thresholds();
}

absl::Status StoreCalibration(const fs::path& directory, const v1::Calibration& calibration) {
  if (!Usable(calibration))
    return Invalid(
        "that is not a calibration of version {}; use a gpuctl that matches the coordinator",
        kVersion);
  const fs::path path = PathOf(directory, calibration.device());
  if (const absl::Status old = Read(path).status(); absl::IsResourceExhausted(old)) return old;
  RETURN_IF_ERROR(MakePrivateDirectory(directory));
  return WriteFile(path, ToJson(calibration));
}

}  // namespace gpulane
