#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "common/abi/clock.h"
#include "common/gpu/gate_file.h"
#include "common/os/process.h"
#include "gpulane/v1/session.pb.h"

namespace gpulane {

struct GateSettings {
  // A holder that finishes no job for this long loses its hold.
  int64_t lease_ns = 100 * kMillisecond;
  // The part of the time for which each bulk worker's lane stays open, whatever the holders want.
  double bulk_minimum_share = 0.1;
};

// Hands out the places in one device's gate. Workers of an earlier coordinator keep theirs. The
// file is removed at the end unless a worker is still using it. Not thread-safe.
class GateSlots {
 public:
  enum class Use { kHolder, kKernelLane, kCopyLane, kMixedLane };

  static absl::StatusOr<std::unique_ptr<GateSlots>> Open(const std::filesystem::path& path,
                                                         const GateSettings& settings,
                                                         bool multiuser = false);
  ~GateSlots();

  // If its file has been removed, puts a link to this process's descriptor there, so that old and
  // new workers still share one gate. Returns whether it had been.
  absl::StatusOr<bool> RenewFile();

  absl::StatusOr<v1::GateTicket> Take(Use use, const ProcessIdentity& owner);
  // Returns false unless that owner has the ticket's slot from an earlier coordinator.
  bool Reclaim(Use use, const v1::GateTicket& ticket, const ProcessIdentity& owner);
  // Whether an earlier coordinator's worker lives, and has not reclaimed its slot.
  bool AnyUnclaimed() const;
  uint64_t JobsOf(Use use, uint32_t slot) const { return OwnerOf(use == Use::kHolder, slot).jobs; }
  // Ends what a slot's owner did to the gate. The slot stays taken, with its count and its files.
  void Vacate(Use use, uint32_t slot);
  void GiveBack(Use use, uint32_t slot);

 private:
  GateSlots(std::filesystem::path path, GateFile file, const GateSettings& settings)
      : path_(std::move(path)), file_(std::move(file)), settings_(settings) {}

  abi::SlotOwner& OwnerOf(bool holder, uint32_t slot) const;
  bool InUse(bool holder, uint32_t slot) const;

  const std::filesystem::path path_;
  const GateFile file_;
  const GateSettings settings_;
  // A job process can outlive the owner that the file records.
  std::set<std::pair<bool, uint32_t>> given_;
};

// Where a GPU's gate goes. The driver can pin a page only on tmpfs, and logging out may empty
// /dev/shm, so that is the last choice, unless other users' workers must make files beside it.
std::filesystem::path GatePathFor(const std::string& gpu_uuid, bool multiuser);

}  // namespace gpulane
