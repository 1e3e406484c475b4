#include "server/devices/discovery.h"

#include <sched.h>
#include <unistd.h>

#include <set>

#include "common/abi/clock.h"
#include "common/child_process.h"
#include "common/files.h"
#include "common/grant_text.h"
#include "common/log.h"
#include "common/text.h"

namespace gpulane {
namespace {

// Without persistence mode, the driver takes seconds to bring up each GPU.
constexpr int64_t kListTimeoutNs = 60 * kSecond;
constexpr int64_t kAttachTimeoutNs = 20 * kSecond;

struct Probed {
  DeviceInfo device;
  bool mps = false;
};

absl::StatusOr<std::vector<Probed>> Probe(bool attach, const Environment& cuda) {
  Launch launch{.arguments = {SiblingProgram("gpulane-probe")},
                .environment = CudaEnvironment(cuda)};
  if (attach) launch.arguments.emplace_back("--attach");
  ASSIGN_OR_RETURN(const Output output,
                   RunProgram(launch, "", attach ? kAttachTimeoutNs : kListTimeoutNs));
  if (!output.exit.ok()) {
    return Failed("{}", output.err.empty() ? "gpulane-probe " + output.exit.Describe()
                                           : LastLines(output.err, 3));
  }
  std::vector<Probed> found;
  for (const std::string& line : Split(output.out, "\n")) {
    const std::vector<std::string> fields = Split(line, "\t");
    if (fields.size() != 9) return Failed("gpulane-probe printed \"{}\"", Printable(line));
    found.push_back(
        {.device = {.index = static_cast<uint32_t>(found.size()),
                    .uuid = fields[0],
                    .name = Printable(fields[2]),
                    .pci_address = fields[1],
                    .capacity = {.sms = WholeText<uint32_t>(fields[3]).value_or(0),
                                 .memory_bytes = WholeText<uint64_t>(fields[4]).value_or(0),
                                 .highest_priority = WholeText<int>(fields[6]).value_or(0),
                                 .pool_step = WholeText<uint32_t>(fields[7]).value_or(0),
                                 .least_cluster_pool = WholeText<uint32_t>(fields[8]).value_or(0)}},
         .mps = fields[5] == "1"});
  }
  if (found.empty()) return Failed("the driver sees no GPU; check nvidia-smi");
  return found;
}

DeviceInfo HostDevice() {
  DeviceInfo host{.uuid = kHostDevice, .capacity = {.sms = 100, .pool_step = 1}};
  host.capacity.memory_bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  cpu_set_t usable = {};
  sched_getaffinity(0, sizeof usable, &usable);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &usable)) host.capacity.cpus.push_back(cpu);
  }
  host.name = fmt::format("host ({})", Counted(host.capacity.cpus.size(), "CPU"));
  return host;
}

absl::StatusOr<std::vector<DeviceInfo>> AllGpus() {
  Environment cuda = {{"CUDA_MPS_PIPE_DIRECTORY", NoMpsDirectory()}};
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    cuda["CUDA_VISIBLE_DEVICES"] = visible;
  } else {
    cuda["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  }
  const absl::StatusOr<std::vector<Probed>> probed = Probe(/*attach=*/false, cuda);
  if (!probed.ok()) {
    return Failed("no GPU can be used: {}. To try gpulane on CPUs, add --device host",
                  Message(probed.status()));
  }
  std::vector<DeviceInfo> gpus;
  for (const Probed& found : *probed) {
    if (found.device.name.find(" MIG ") == std::string::npos) {
      gpus.push_back(found.device);
    } else {
      Warn("leaving out {}: gpulane shares whole GPUs only", found.device.name);
    }
  }
  if (gpus.empty()) return Failed("every GPU is in MIG mode; use a GPU that is not");
  return gpus;
}

}  // namespace

absl::StatusOr<std::vector<DeviceInfo>> DiscoverDevices(const std::string& selection) {
  if (Fold(selection) == kHostDevice) return std::vector{HostDevice()};
  ASSIGN_OR_RETURN(const std::vector<DeviceInfo> gpus, AllGpus());
  if (Fold(selection).empty() || Fold(selection) == "all") return gpus;
  std::set<size_t> positions;
  for (const std::string& name : Split(selection, ",")) {
    ASSIGN_OR_RETURN(const size_t position, SelectDevice(gpus, name));
    positions.insert(position);
  }
  if (positions.empty()) return SelectDevice(gpus, selection).status();
  std::vector<DeviceInfo> chosen;
  chosen.reserve(positions.size());
  for (const size_t position : positions) chosen.push_back(gpus[position]);
  return chosen;
}

absl::StatusOr<Capacity> CheckMpsClient(const DeviceInfo& gpu, const Environment& cuda) {
  const absl::StatusOr<std::vector<Probed>> probed = Probe(/*attach=*/true, cuda);
  if (!probed.ok()) return Prefixed("a test client failed", probed.status());
  const Probed& seen = probed->front();
  if (!seen.mps) return Failed("a test client ran without reaching MPS");
  if (probed->size() != 1 || seen.device.uuid != gpu.uuid) {
    return Failed("a test client got {} in place of {}", seen.device.uuid, gpu.uuid);
  }
  if (seen.device.capacity.sms != gpu.capacity.sms) {
    return Failed("a test client got {} of the {} SMs", seen.device.capacity.sms, gpu.capacity.sms);
  }
  return seen.device.capacity;
}

std::string NoMpsDirectory() { return RuntimeDirectory() / "no-mps"; }

}  // namespace gpulane
