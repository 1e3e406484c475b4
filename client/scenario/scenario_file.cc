#include "client/scenario/scenario_file.h"

#include <algorithm>
#include <map>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/cli/config_file.h"
#include "common/os/files.h"

namespace gpulane {
namespace {

namespace fs = std::filesystem;

const Words kTopNames = {"version", "description", "policies", "duration", "repeats", "bulk-first"};
const Words kSectionNames = {"realtime", "bulk", "sweep"};
// In the order of Metric::Kind.
const Words kMetricNames = {"p99", "latency", "rate", "progress"};
const Words kSwitchNames = {"no-preload", "require-protection", "restart"};

bool Among(const Words& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

fs::path ShippedDirectory() {
  return (SiblingProgram("..") / "share/gpulane/scenarios").lexically_normal();
}

template <typename Target, typename Value>
absl::Status Store(absl::StatusOr<Value> value, Target& target) {
  if (!value.ok()) return value.status();
  target = static_cast<Target>(*std::move(value));
  return absl::OkStatus();
}

Words ItemsOf(const Setting& setting) {
  return setting.items ? *setting.items : Split(setting.value, ",");
}

absl::StatusOr<Words> CommandOf(const Setting& setting) {
  if (!setting.items || setting.items->empty()) return ParseCommand(setting.value);
  if (setting.value.find('\0') != std::string::npos)
    return Invalid("it has a NUL character; take that out");
  return *setting.items;
}

class ScenarioReader {
 public:
  explicit ScenarioReader(fs::path path) : path_(std::move(path)) {
    scenario_.name = Printable(path_.stem().string());
  }

  absl::Status Read(const Section& section) {
    if (section.name == "realtime" || section.name == "bulk") return ReadWorker(section);
    if (!section.name.empty() && section.name != "sweep") {
      return Invalid("{}: there is no section \"{}\"; the nearest is \"{}\"", Place(section.line),
                     Printable(section.name), Nearest(section.name, kSectionNames));
    }
    for (const Setting& setting : section.settings)
      RETURN_IF_ERROR(At(setting, section.name.empty() ? ReadTop(setting) : ReadAxis(setting)));
    return absl::OkStatus();
  }

  Scenario Finish() && { return std::move(scenario_); }

 private:
  std::string Place(size_t line) const {
    return fmt::format("{}, line {}", Printable(path_.string()), line);
  }

  absl::Status At(const Setting& setting, const absl::Status& status) const {
    return Prefixed(fmt::format("{}: {}", Place(setting.line), Printable(setting.name)), status);
  }

  absl::Status ReadTop(const Setting& setting) {
    const auto& [name, value, line, items] = setting;
    if (name == "duration") return Store(ParseDuration(value), scenario_.duration_ns);
    if (name == "repeats") return Store(ParseRepeats(value), scenario_.repeats);
    if (name == "bulk-first") return Store(ParseSwitch(value), scenario_.bulk_first);
    if (name == "description") {
      scenario_.description = Printable(value);
    } else if (name == "policies") {
      scenario_.policies = ItemsOf(setting);
      scenario_.policies_origin = Place(line);
      if (scenario_.policies.empty()) return Invalid("name at least one");
    } else if (name != "version") {
      return Invalid(
          "there is no such setting; the nearest is \"{}\", and a worker's go under [[realtime]] "
          "or [[bulk]]",
          Nearest(name, kTopNames));
    } else if (Trim(value) != "1") {
      return Invalid("this gpulane reads version 1; upgrade it");
    }
    return absl::OkStatus();
  }

  absl::Status ReadAxis(const Setting& setting) {
    const std::string name = setting.name.starts_with("realtime.")
                                 ? setting.name.substr(setting.name.find('.') + 1)
                                 : setting.name;
    if (name == "policy" || name == "policies")
      return Invalid("write policies = [...] at the top of the file");
    if (std::ranges::any_of(scenario_.sweep,
                            [&](const auto& axis) { return axis[0].name == name; }))
      return Invalid("it is swept already; keep one");
    std::vector<Choice> axis;
    for (const std::string& value : ItemsOf(setting))
      axis.push_back({name, Trim(value), Place(setting.line)});
    if (axis.empty()) return Invalid(R"(list its values, as in ["2sm", "8sm"])");
    scenario_.sweep.push_back(std::move(axis));
    return absl::OkStatus();
  }

  absl::Status ReadWorker(const Section& section) {
    Participant worker{.realtime = section.name == "realtime", .origin = Place(section.line)};
    const auto command = std::ranges::find(section.settings, "command", &Setting::name);
    if (command != section.settings.end()) {
      UserProgram program{.directory = path_.parent_path()};
      for (const Setting& setting : section.settings)
        RETURN_IF_ERROR(At(setting, ReadProgram(section, setting, program)));
      worker.program = std::move(program);
    }
    uint64_t count = 1;
    for (const Setting& setting : section.settings) {
      RETURN_IF_ERROR(At(setting, setting.name == "count"
                                      ? Store(ParseCount(setting.value, 1, 48), count)
                                      : ReadOption(setting, worker)));
    }
    for (uint64_t copy = 1; copy <= count; ++copy) {
      Participant added = worker;
      if (count > 1 && !added.name.empty()) added.name += fmt::format("-{}", copy);
      RETURN_IF_ERROR(scenario_.Add(std::move(added)));
    }
    return absl::OkStatus();
  }

  static absl::Status ReadProgram(const Section& section, const Setting& setting,
                                  UserProgram& program) {
    const std::map<std::string, Words*> commands = {{"command", &program.command},
                                                    {"ready", &program.ready},
                                                    {"warmup-command", &program.warmup},
                                                    {"load", &program.load}};
    const bool realtime = section.name == "realtime";
    if (setting.name == "load" && !realtime)
      return Invalid("only a realtime worker has one; bulk should run flat out");
    if (commands.contains(setting.name))
      return Store(CommandOf(setting), *commands.at(setting.name));
    if (setting.name == "warmup") return Store(ParseTimeNs(setting.value), program.settle_ns);
    if (setting.name == "timeout")
      return Store(ParsePositiveTimeNs(setting.value), program.timeout_ns);
    if (setting.name == "unit") return ParseChoice(setting.value, {"ns", "us", "ms", "s"}).status();
    if (!Among(kMetricNames, setting.name)) return absl::OkStatus();

    const auto kind = static_cast<Metric::Kind>(std::ranges::find(kMetricNames, setting.name) -
                                                kMetricNames.begin());
    if (realtime != (kind <= Metric::Kind::kLatency))
      return Invalid(
          "a realtime worker's metric is p99 or latency, and a bulk worker's is rate or progress");
    if (program.metric) return Invalid("a worker has one metric; keep one");
    const auto unit = std::ranges::find(section.settings, "unit", &Setting::name);
    return Store(
        Metric::Make(kind, setting.value, unit == section.settings.end() ? "" : unit->value),
        program.metric);
  }

  absl::Status ReadOption(const Setting& setting, Participant& worker) const {
    const auto& [name, value, line, items] = setting;
    if (worker.program && (name == "command" || name == "warmup" || Among(kProgramNames, name)))
      return absl::OkStatus();
    if (Among(kProgramNames, name))
      return Invalid("it applies only to a worker with a command; add that, or leave this out");
    if (Among(kTopNames, name))
      return Invalid("it belongs at the top of the file, above the first section");
    if (Printable(value) != value) return Invalid("it must be text without control characters");
    if (name == "name") {
      worker.name = value;
    } else if (Among(kSwitchNames, name)) {
      ASSIGN_OR_RETURN(const bool on, ParseSwitch(value));
      if (on) worker.options.push_back({name, std::nullopt, Place(line)});
    } else {
      worker.options.push_back({name, value, Place(line)});
    }
    return absl::OkStatus();
  }

  const fs::path path_;
  Scenario scenario_;
};

}  // namespace

absl::StatusOr<Scenario> LoadScenario(const std::string& name) {
  const Words shipped = ShippedScenarios();
  std::error_code ignored;
  fs::path path = name;
  if (!fs::is_regular_file(path, ignored) && Among(shipped, Fold(name))) {
    path = ShippedDirectory() / (Fold(name) + ".toml");
  } else if (!fs::exists(path, ignored) && !shipped.empty()) {
    return Invalid(
        "there is no file or scenario \"{}\"; the nearest scenario is {}, and `gpuctl evaluate "
        "--list` shows all",
        Printable(name), Nearest(Fold(name), shipped));
  }
  const absl::StatusOr<std::string> bytes = ReadFile(path, kMostConfigBytes);
  if (!bytes.ok()) return Invalid("{}", Printable(Message(bytes.status())));
  return ParseScenario(*bytes, path);
}

absl::StatusOr<Scenario> ParseScenario(std::string_view bytes, const fs::path& path) {
  ASSIGN_OR_RETURN(const std::vector<Section> sections,
                   ParseSections(bytes, Printable(path.string())));
  ScenarioReader reader(path);
  for (const Section& section : sections) RETURN_IF_ERROR(reader.Read(section));
  for (const char* name : {"realtime", "bulk"}) {
    if (std::ranges::count(sections, name, &Section::name) == 0)
      return Invalid("{} has no {} worker; add a [[{}]] section", Printable(path.string()), name,
                     name);
  }
  return std::move(reader).Finish();
}

Words ShippedScenarios() {
  Words names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(ShippedDirectory(), ignored)) {
    if (entry.path().extension() == ".toml") names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace gpulane
