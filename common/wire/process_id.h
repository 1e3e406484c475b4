#pragma once

#include "common/os/process.h"
#include "gpulane/v1/session.pb.h"

namespace gpulane {

inline v1::ProcessId ToProto(const ProcessIdentity& identity) {
  v1::ProcessId id;
  id.set_pid(identity.pid);
  id.set_start_ticks(identity.start_ticks);
  id.set_boot_id(identity.boot_id);
  return id;
}

inline ProcessIdentity FromProto(const v1::ProcessId& id) {
  return {id.pid(), id.start_ticks(), id.boot_id()};
}

}  // namespace gpulane
