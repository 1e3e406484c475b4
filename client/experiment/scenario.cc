#include "client/experiment/scenario.h"

#include <algorithm>
#include <array>

#include "common/child_process.h"
#include "common/files.h"
#include "common/text.h"

namespace gpulane {
namespace {

constexpr std::array<std::string_view, 11> kNotForParticipants = {
    "--address", "--check", "--class", "--device", "--duration", "--experiment",
    "--help",    "-h",      "--jobs",  "--name",   "--version"};

const char* ClassOf(bool realtime) { return realtime ? "realtime" : "bulk"; }

absl::StatusOr<std::vector<std::string>> OptionsOf(const std::string& text, bool realtime) {
  std::vector<std::string> options = Split(text, " \t");
  if (options.empty()) return Invalid("--{} is empty; name a workload", ClassOf(realtime));
  if (!options[0].starts_with('-')) options.insert(options.begin(), "--workload");
  for (const std::string& option : options) {
    if (option == "--") {
      return Invalid("--{} \"{}\": evaluate runs built-in workloads only; name one",
                     ClassOf(realtime), text);
    }
    if (std::ranges::count(kNotForParticipants, option.substr(0, option.find('='))) > 0) {
      return Invalid("--{} \"{}\": evaluate decides {} for its workers; leave it out",
                     ClassOf(realtime), text, option);
    }
  }
  return options;
}

}  // namespace

absl::StatusOr<std::vector<Participant>> ParticipantsOf(const Scenario& scenario) {
  std::vector<Participant> participants;
  for (const bool realtime : {true, false}) {
    int number = 0;
    for (const std::string& text : realtime ? scenario.realtime : scenario.bulk) {
      Participant added{.name = fmt::format("{}-{}", ClassOf(realtime), ++number),
                        .realtime = realtime};
      ASSIGN_OR_RETURN(added.options, OptionsOf(text, realtime));
      const auto twin = std::ranges::find_if(participants, [&](const Participant& other) {
        return other.realtime == realtime && other.options == added.options;
      });
      added.kind = twin == participants.end() ? added.name : twin->name;
      participants.push_back(std::move(added));
    }
  }
  return participants;
}

std::vector<std::string> WorkerCommand(const Participant& participant) {
  std::vector<std::string> command = {SiblingProgram("gpuworker"), "--class",
                                      ClassOf(participant.realtime), "--name", participant.name};
  // Equal workers should not draw equal gaps. A --seed among the options comes later, and wins.
  if (participant.realtime)
    command.insert(command.end(), {"--seed", Split(participant.name, "-").back()});
  command.insert(command.end(), participant.options.begin(), participant.options.end());
  return command;
}

absl::Status CheckOptions(const Participant& participant) {
  Launch launch{.arguments = WorkerCommand(participant)};
  launch.arguments.insert(launch.arguments.begin() + 1, "--check");
  ASSIGN_OR_RETURN(const Output output, RunProgram(launch, "", 30 * kSecond));
  if (output.exit.ok()) return absl::OkStatus();
  return Invalid("--{}: {}", ClassOf(participant.realtime), LastLines(output.err, 3));
}

}  // namespace gpulane
