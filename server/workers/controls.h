#pragma once

#include <optional>

#include "gpulane/v1/coordinator.pb.h"
#include "server/workers/workers.h"

namespace gpulane {

// What an operator does to running workers: `gpuctl pause`, `resume` and `set`. Thread-safe.
class Controls {
 public:
  // They must outlive it.
  explicit Controls(Workers& workers) : workers_(workers) {}

  // With a `user`, only that user's workers are among all bulk.
  absl::StatusOr<v1::Changed> Pause(const v1::PauseRequest& request, std::optional<uid_t> user);
  absl::StatusOr<v1::Changed> Resume(const v1::ResumeRequest& request, std::optional<uid_t> user);
  absl::StatusOr<v1::Changed> SetShare(const v1::SetShareRequest& request);
  absl::StatusOr<v1::Reservation> SetReservation(const v1::SetReservationRequest& request);

 private:
  Workers& workers_;
};

}  // namespace gpulane
