// What the fake driver, NVML and MPS daemon share: two GPUs, and switches that tests can set.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bitset>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>

namespace gpulane::fakes {

// CUDA_VISIBLE_DEVICES can show more than the first two.
inline constexpr int kGpus = 8;
inline constexpr int kSms = 132;

// A switch is on while a file of its name exists in this directory.
inline constexpr const char* kWorldVariable = "FAKE_GPU_WORLD";
// GPU work never ends.
inline constexpr const char* kHang = "hang";
// While any process's Note kernel runs, no FMA kernel starts, nor a Note that needs SMs, as when
// blocks fill every SM.
inline constexpr const char* kBlocksRunOn = "blocks-run-on";
// The FMA kernel gives wrong results.
inline constexpr const char* kMiscompute = "miscompute";
// New clients cannot reach the daemon, and run without MPS.
inline constexpr const char* kUnreachable = "unreachable";
// The server exits as soon as it is started.
inline constexpr const char* kServerCrashes = "server-crashes";
// The daemon answers get_server_list with nothing, whatever runs.
inline constexpr const char* kListsNoServer = "lists-no-server";
// The driver is 535: its daemon has no get_server_status, and it has no MPS_ENABLED attribute.
inline constexpr const char* kOldDaemon = "old-daemon";
// The driver makes no green contexts.
inline constexpr const char* kNoGreenContexts = "no-green-contexts";
// Groups that are scheduled together have 4 SMs, as on Ampere, and not 8.
inline constexpr const char* kGroupsOfFour = "groups-of-four";
// The second GPU is the faster, so that CUDA numbers it first unless told to go by PCI address.
inline constexpr const char* kSecondIsFaster = "second-is-faster";
// A short time slice is accepted, and a job still waits for a default one.
inline constexpr const char* kSlicesIgnored = "slices-ignored";
// Only the default time slice is accepted.
inline constexpr const char* kSlicesRefused = "slices-refused";
// No library sees a new MPS server make its context.
inline constexpr const char* kServerUnwatched = "server-unwatched";
// terminate_client fails.
inline constexpr const char* kTerminateFails = "terminate-fails";
// Followed by a UUID: that GPU's clients are hit by a fault. The daemon clears it once all are
// gone.
inline constexpr const char* kFault = "fault-";
// The same for processes outside MPS that use that GPU.
inline constexpr const char* kFaultOutsideMps = "own-fault-";
// Followed by a UUID: holds the pids that NVML lists there.
inline constexpr const char* kProcesses = "processes-";
// The same for graphics processes.
inline constexpr const char* kGraphicsProcesses = "graphics-";
// Holds the MiB that NVML says are free on each GPU.
inline constexpr const char* kFreeMemory = "free-memory";
// What processes allocate is taken off that, and NVML lists them; see fake_checkpoints.h.
inline constexpr const char* kCountsMemory = "counts-memory";
// Each is followed by a step of parking, such as "Lock". That step fails; or its caller is killed
// after it, once; or it waits.
inline constexpr const char* kStepFails = "fails-";
inline constexpr const char* kStepKills = "kills-";
inline constexpr const char* kStepWaits = "waits-";
// Holds NVML's number for every GPU's compute mode.
inline constexpr const char* kComputeMode = "compute-mode";
// Every GPU is in MIG mode.
inline constexpr const char* kMig = "mig";
// Gets a line for each gate wait, copy and run of the Note kernel.
inline constexpr const char* kTrace = "trace";

// The trace also gets a line for each launch of a graph.
inline constexpr const char* kTraceReplays = "trace-replays";

// The argument of a kernel that takes this long, and then puts a line in the trace: its label, the
// SMs of its context, and its stream's priority.
struct Note {
  static constexpr const char* kKernel = "Note";
  char label = 'k';
  int64_t ns = 0;
  bool needs_sms = false;
};

// The argument of a kernel that, as NCCL's do, spins until every rank has begun the one of its
// number.
struct AllReduce {
  static constexpr const char* kKernel = "ncclDevKernel_AllReduce";
  // In a file that the ranks share: the number that each has last begun.
  std::atomic<uint32_t>* begun = nullptr;
  int ranks = 0;
  int rank = 0;
  uint32_t number = 0;
};

// A kernel that launches another, which MPS does not allow.
inline constexpr const char* kNestingKernel = "Nesting";

// A CUdevResource holds one of these where the real one has its private bytes.
using SmSet = std::bitset<kSms>;

inline std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

inline std::filesystem::path WorldFile(const std::string& name) {
  return std::filesystem::path(Variable(kWorldVariable)) / name;
}

inline bool IsOn(const std::string& name) { return access(WorldFile(name).c_str(), F_OK) == 0; }

// Differs between worlds, because a coordinator's lock on a UUID spans the machine.
inline std::array<unsigned char, 16> UuidBytes(const std::string& world, int gpu) {
  std::array<unsigned char, 16> bytes = {0xfa, static_cast<unsigned char>(0xe0 + gpu)};
  const size_t hash = std::hash<std::string>()(world);
  for (size_t i = 0; i < sizeof hash; ++i) bytes.at(2 + i) = hash >> (8 * i);
  return bytes;
}

inline std::string Uuid(const std::string& world, int gpu) {
  std::string text = "GPU-";
  for (const unsigned char byte : UuidBytes(world, gpu)) {
    if (text.size() >= 12 && text.size() <= 27 && text.size() % 5 == 2) text += '-';
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return text;
}

inline sockaddr_un DaemonAddress() {
  sockaddr_un address{.sun_family = AF_UNIX};
  (Variable("CUDA_MPS_PIPE_DIRECTORY") + "/control")
      .copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

// Returns -1 if no daemon listens.
inline int ConnectToDaemon() {
  const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  const sockaddr_un address = DaemonAddress();
  if (connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return fd;
  close(fd);
  return -1;
}

inline void Send(int fd, const std::string& text) {
  send(fd, text.data(), text.size(), MSG_NOSIGNAL);
}

inline std::string Receive(int fd, int flags = 0) {
  std::string text(4096, '\0');
  const ssize_t length = recv(fd, text.data(), text.size(), flags);
  text.resize(length > 0 ? length : 0);
  return text;
}

}  // namespace gpulane::fakes
