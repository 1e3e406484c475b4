// The part of `gpuctl status --verbose` for one device.

#include <fmt/ranges.h>

#include "client/render/shares.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/reports/cells.h"
#include "common/reports/grant_text.h"
#include "common/reports/protection_text.h"

namespace gpulane {
namespace {

std::string MpsText(const v1::DeviceStatus& device) {
  if (device.mps_state() == v1::MPS_DEGRADED) return "degraded: " + device.mps_problem();
  if (device.mps_state() != v1::MPS_READY) return "not in use";
  return fmt::format("ready (daemon {}, server {}, {})", device.mps_daemon_pid(),
                     device.mps_server_pid(), Counted(device.mps_client_pids_size(), "client"));
}

std::string AskedText(const v1::Request& asked) {
  std::vector<std::string> parts;
  if (!asked.reserve().empty()) parts.push_back("reserve " + asked.reserve());
  if (const std::string& limit = asked.later_limit().empty() ? asked.limit() : asked.later_limit();
      !limit.empty())
    parts.push_back("limit " + limit);
  if (asked.weight() > 0) parts.push_back(fmt::format("weight {}", asked.weight()));
  if (asked.evict() != v1::EVICT_NEVER)
    parts.emplace_back(asked.evict() == v1::EVICT_PARK ? "evict park" : "evict restart");
  if (!asked.reserve_memory().empty()) parts.push_back("reserve memory " + asked.reserve_memory());
  if (!asked.memory().empty()) parts.push_back("memory " + asked.memory());
  if (asked.gate() != v1::GATE_AUTO)
    parts.emplace_back(asked.gate() == v1::GATE_ON ? "gate on" : "gate off");
  if (asked.preempt() != v1::PREEMPT_AUTO)
    parts.emplace_back(asked.preempt() == v1::PREEMPT_ON ? "preempt on" : "preempt off");
  if (asked.no_mps()) parts.emplace_back("mps off");
  if (asked.rank() > 0) parts.push_back(fmt::format("rank {}", asked.rank()));
  return parts.empty() ? "-" : Join(parts, ", ");
}

std::string MeasuredText(const v1::WorkerDevice& worker, bool host) {
  if (worker.measured().sms() == 0) return "-";
  if (host) return Counted(worker.measured().sms(), "CPU");
  return Counted(worker.measured().sms(), "SM") + (worker.measured().mps() ? ", MPS" : ", no MPS");
}

// A reservation is not kept free while its worker preempts or relies on the gate, or under a policy
// that ignores it.
std::string ReservedText(const v1::Status& status, const v1::DeviceStatus& device) {
  uint32_t kept_free = 0;
  for (const v1::WorkerStatus& worker : status.workers()) {
    if (const v1::WorkerDevice* part = PartOn(worker, device))
      kept_free += part->granted().reserved_sms();
  }
  const bool host = status.cpu_figures();
  const std::string reserved =
      host ? fmt::format("{}%", device.reserved_sms())
           : fmt::format("{} of {} SMs", device.reserved_sms(), device.sms());
  if (kept_free >= device.reserved_sms()) return reserved;
  return fmt::format("{}, with {} kept free at present", reserved,
                     kept_free == 0 ? "none" : SmsText(kept_free, host));
}

std::string DeviceText(const v1::Status& status, const v1::DeviceStatus& device) {
  const bool host = status.cpu_figures();
  std::string text =
      host ? fmt::format("Device: {}\n", device.name())
           : fmt::format("GPU {}: {}, {}\n", device.index(), device.name(), device.uuid());
  if (!device.node().empty()) text += fmt::format("  Node:     {}\n", device.node());
  text += fmt::format("  Policy:   {}, {}\n", device.policy(),
                      device.in_force() ? "in force" : "NOT in force");
  for (const std::string& cause : device.not_in_force()) text += fmt::format("    - {}\n", cause);
  text += fmt::format("  Reserved: {}\n", ReservedText(status, device));
  if (device.promised_memory_bytes() > 0) {
    text +=
        fmt::format("  Memory:   {} of {} in limits\n", FormatBytes(device.promised_memory_bytes()),
                    FormatBytes(device.memory_bytes()));
  }
  if (!host) text += fmt::format("  MPS:      {}\n", MpsText(device));
  if (!host)
    text +=
        fmt::format("  Preempt:  {}\n", PreemptionText(device.preemption(), device.switch_us()));
  for (const std::string& note : device.notes()) text += fmt::format("  Note:     {}\n", note);
  return text;
}

std::string WorkerDetail(const v1::WorkerStatus& worker) {
  std::string text;
  if (!worker.activity().empty()) text += fmt::format("  Now:          {}\n", worker.activity());
  if (worker.class_() == v1::REALTIME)
    text += fmt::format("  Protected by: {}\n", ProtectionText(worker.granted()));
  if (!worker.enforced().empty())
    text += fmt::format("  In force:     {}\n", fmt::join(worker.enforced(), ", "));
  for (const std::string& part : worker.not_enforced())
    text += fmt::format("  NOT in force: {}\n", part);
  return text.empty() ? "" : fmt::format("\n{}\n{}", worker.name(), text);
}

}  // namespace

std::string DeviceDetail(const v1::Status& status, const v1::DeviceStatus& device) {
  Table table({{"WORKER"},
               {"CLASS"},
               {"WORKLOAD"},
               {"STATE"},
               {"PID"},
               {"ASKED"},
               {"GRANTED"},
               {"MEASURED"},
               {"TIME", Table::Align::kRight},
               {"MEMORY", Table::Align::kRight}});
  std::string details;
  bool any = false;
  for (const v1::WorkerStatus& worker : status.workers()) {
    const v1::WorkerDevice* part = PartOn(worker, device);
    if (part == nullptr) continue;
    any = true;
    table.AddRow({worker.name(), Word(worker.class_()), worker.workload(), Word(worker.state()),
                  std::to_string(worker.pid()), AskedText(worker.asked()),
                  GrantText(part->granted()), MeasuredText(*part, status.cpu_figures()),
                  TimeShareCell(*part), MemoryCell(*part, /*with_limit=*/false)});
    if (part == &worker.devices(0)) details += WorkerDetail(worker);
  }
  return DeviceText(status, device) + "\n" + (any ? table.ToText() + details : "No workers.\n");
}

}  // namespace gpulane
