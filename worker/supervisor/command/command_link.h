#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <vector>

#include "common/abi/command_channel.h"
#include "worker/supervisor/gate_keeper.h"
#include "worker/supervisor/options.h"
#include "worker/supervisor/session/record_folder.h"

namespace gpulane {

// The supervisor's end of a command's channel. Its file lasts as long as this object.
class CommandLink {
 public:
  // The keeper must outlive it.
  static absl::StatusOr<std::unique_ptr<CommandLink>> Create(const WorkerOptions& options,
                                                             const v1::JoinResponse& welcome,
                                                             GateKeeper& gate);
  ~CommandLink();

  // The value of abi::kChannelVariable.
  std::string address() const { return channel_->token.Get() + ":" + path_.string(); }

  void Offer(const v1::Orders& orders);
  // Follows the members, and folds what they have recorded of work due from `measure_from_ns` on.
  void Collect(RecordFolder& folder, int64_t measure_from_ns);
  void Describe(v1::SyncRequest& state) const;

  // Whether that process is guarded against ending with work in flight.
  bool Guards(pid_t pid) const;
  // The members that began before `time_ns` to wait for their work in order to exit.
  std::vector<pid_t> LeavingSince(int64_t time_ns) const;

 private:
  CommandLink(std::filesystem::path path, GateKeeper& gate, const WorkerOptions& options)
      : path_(std::move(path)), gate_(gate), realtime_(options.realtime()) {}

  void FindOwner(uint32_t number);

  const std::filesystem::path path_;
  GateKeeper& gate_;
  const bool realtime_;
  UniqueFd file_;
  abi::Mapping<abi::CommandChannel> channel_;
  std::array<pid_t, abi::kMembers> pids_{};  // 0 where there is no member.
  int64_t collected_ns_ = NowNs();
  double duty_ = 0;
  int64_t span_ns_ = 0;
};

}  // namespace gpulane
