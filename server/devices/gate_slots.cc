#include "server/devices/gate_slots.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "common/files.h"

namespace gpulane {
namespace {

uint32_t SlotCount(bool holder) { return holder ? abi::kHolders : abi::kLanes; }

}  // namespace

absl::StatusOr<std::unique_ptr<GateSlots>> GateSlots::Open(const std::filesystem::path& path,
                                                           const GateSettings& settings) {
  ASSIGN_OR_RETURN(GateFile file, GateFile::Open(path, /*create=*/true));
  return std::unique_ptr<GateSlots>(new GateSlots(path, std::move(file), settings));
}

GateSlots::~GateSlots() {
  for (const bool holder : {true, false}) {
    for (uint32_t slot = 0; slot < SlotCount(holder); ++slot) {
      if (InUse(holder, slot)) return;
    }
  }
  unlink(path_.c_str());
}

abi::SlotOwner& GateSlots::OwnerOf(bool holder, uint32_t slot) const {
  return holder ? file_.gate->holders.at(slot).owner : file_.gate->facts.at(slot).owner;
}

bool GateSlots::InUse(bool holder, uint32_t slot) const {
  if (given_.contains({holder, slot})) return true;
  const abi::SlotOwner& owner = OwnerOf(holder, slot);
  const std::optional<ProcessInfo> info =
      owner.pid == 0 ? std::nullopt : DescribeProcess(owner.pid);
  return info && info->identity.start_ticks == owner.start_ticks;
}

absl::StatusOr<v1::GateTicket> GateSlots::Take(Use use, const ProcessIdentity& owner) {
  const bool holder = use == Use::kHolder;
  uint32_t slot = 0;
  while (slot < SlotCount(holder) && InUse(holder, slot)) ++slot;
  if (slot == SlotCount(holder)) {
    return Refused("a GPU serves at most {} {} workers; stop one, or use another GPU", slot,
                   holder ? "realtime" : "bulk");
  }
  GiveBack(use, slot);  // Its last owner may have gone while no coordinator ran.
  given_.insert({holder, slot});
  OwnerOf(holder, slot).start_ticks = owner.start_ticks;
  OwnerOf(holder, slot).pid = owner.pid;

  abi::Gate& gate = *file_.gate;
  v1::GateTicket ticket;
  ticket.set_path(path_);
  ticket.set_slot(slot);
  ticket.set_lease_ns(settings_.lease_ns);
  ticket.set_bulk_minimum_share(settings_.bulk_minimum_share);
  if (holder) {
    ticket.set_generation(gate.holders.at(slot).generation);
  } else {
    if (use != Use::kCopyLane) gate.kernel_lanes |= uint64_t{1} << slot;
    if (use != Use::kKernelLane) gate.copy_lanes |= uint64_t{1} << slot;
  }
  return ticket;
}

void GateSlots::GiveBack(Use use, uint32_t slot) {
  const bool holder = use == Use::kHolder;
  abi::Gate& gate = *file_.gate;
  if (holder) {
    ++gate.holders.at(slot).generation;
    abi::ReleaseHolder(gate, slot, NowNs());
  } else {
    gate.kernel_lanes &= ~(uint64_t{1} << slot);
    gate.copy_lanes &= ~(uint64_t{1} << slot);
    gate.lanes.at(slot).Change(0, UINT32_MAX, NowNs());
    gate.facts.at(slot).span_ns = 0;
    gate.facts.at(slot).expired_holds = 0;
  }
  unlink(ChannelPath(path_, holder, slot).c_str());  // Its gpuworker may have been killed.
  OwnerOf(holder, slot).pid = 0;
  given_.erase({holder, slot});
}

std::filesystem::path GatePathFor(const std::string& gpu_uuid) {
  const std::string name = fmt::format("gpulane-{}-{}.gate", geteuid(), gpu_uuid);
  for (const std::filesystem::path& directory : {RuntimeDirectory(), {"/run/lock"}}) {
    struct statfs system = {};
    if (statfs(directory.c_str(), &system) == 0 && system.f_type == TMPFS_MAGIC &&
        access(directory.c_str(), W_OK) == 0) {
      return directory / name;
    }
  }
  return "/dev/shm/" + name;
}

}  // namespace gpulane
