#include "common/config_file.h"

#include <algorithm>
#include <numeric>
#include <sstream>

// toml++ 3.3 asserts things that a bad file can break, such as "[!", and with NDEBUG it assumes
// them.
#undef NDEBUG
#define TOML_ASSERT(expression) static_cast<void>(0)
#define TOML_HEADER_ONLY 1
#define TOML_ENABLE_FORMATTERS 0
#define TOML_MAX_NESTED_VALUES 8
#include <toml++/toml.h>

#include "common/files.h"
#include "common/text.h"
#include "common/units.h"

namespace gpulane {
namespace {

// This also bounds the nesting of dotted names.
constexpr size_t kLongestLine = 1024;

// Puts quotes around a value that is written as on a command line.
std::string Quoted(const std::string& line) {
  const size_t equals = line.find('=');
  if (equals == std::string::npos || line.find('#') < equals) return line;
  const std::string value = Trim(line.substr(equals + 1, line.find('#') - equals - 1));
  if (value.empty() || value.find_first_of("\"'[]{}") != std::string::npos) return line;
  return fmt::format("{} = '{}'", line.substr(0, equals), value);
}

// Keeps in `open` the three quotes of a string that goes on past this line.
void FollowLongStrings(std::string_view line, std::string& open) {
  for (size_t at = 0; at < line.size() && (!open.empty() || line[at] != '#'); ++at) {
    const std::string_view three = line.substr(at, 3);
    if (open.empty() ? three != "'''" && three != R"(""")" : three != open) continue;
    open = open.empty() ? three : "";
    at += 2;
  }
}

absl::Status AtLine(size_t line, const std::string& what) {
  return Invalid("line {}: {}", line, Printable(what));
}

std::string NameOf(const toml::key& key) {
  std::string name = Fold(key.str());
  std::ranges::replace(name, '_', '-');
  return name.erase(0, name.find_first_not_of('-'));
}

absl::StatusOr<std::string> TextOf(const toml::node& node, size_t line) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* number = node.as_integer()) return std::to_string(number->get());
  if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  return AtLine(line, "a value is text, a number, true or false, or a list of those");
}

absl::Status AddSetting(const std::string& prefix, const toml::key& key, const toml::node& node,
                        Section& section) {
  Setting setting{.name = prefix + NameOf(key), .line = key.source().begin.line};
  if (const toml::table* table = node.as_table()) {
    for (const auto& [inner, value] : *table)
      RETURN_IF_ERROR(AddSetting(setting.name + ".", inner, value, section));
    return absl::OkStatus();
  }
  if (const toml::array* list = node.as_array()) {
    std::vector<std::string> items;
    for (const toml::node& item : *list) {
      ASSIGN_OR_RETURN(items.emplace_back(), TextOf(item, setting.line));
    }
    setting.value = Join(items, ",");
    setting.items = std::move(items);
  } else {
    ASSIGN_OR_RETURN(setting.value, TextOf(node, setting.line));
  }
  section.settings.push_back(std::move(setting));
  return absl::OkStatus();
}

absl::Status AddSection(const toml::key& key, const toml::table& table,
                        std::vector<Section>& sections) {
  sections.push_back(
      {.name = NameOf(key), .line = std::max(key.source().begin.line, table.source().begin.line)});
  if (sections.back().name.empty()) return AtLine(sections.back().line, "a section needs a name");
  for (const auto& [inner, value] : table)
    RETURN_IF_ERROR(AddSetting("", inner, value, sections.back()));
  return absl::OkStatus();
}

absl::Status PutInOrder(std::vector<Setting>& settings) {
  std::ranges::sort(settings, {}, &Setting::line);
  for (const Setting& setting : settings) {
    const Setting& first = *std::ranges::find(settings, setting.name, &Setting::name);
    if (&first != &setting)
      return AtLine(setting.line, fmt::format("{} is set on line {} already; keep one",
                                              setting.name, first.line));
  }
  return absl::OkStatus();
}

absl::StatusOr<toml::table> ParseToml(std::string_view bytes) {
  std::string text = AsUtf8(bytes);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  text.clear();
  size_t number = 0;
  std::string open_quotes;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (line.size() > kLongestLine)
      return AtLine(number, fmt::format("it is longer than {} bytes", kLongestLine));
    const bool verbatim = !open_quotes.empty();
    FollowLongStrings(line, open_quotes);
    text += (verbatim || !open_quotes.empty() ? line : Quoted(Trim(line))) + "\n";
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    return AtLine(
        error.source().begin.line,
        fmt::format("{}; write name = \"value\", and save as UTF-8", error.description()));
  }
}

absl::StatusOr<std::vector<Section>> SectionsOf(std::string_view bytes) {
  ASSIGN_OR_RETURN(const toml::table top, ParseToml(bytes));
  std::vector<Section> sections(1);
  for (const auto& [key, node] : top) {
    if (node.is_array_of_tables()) {
      for (const toml::node& item : *node.as_array())
        RETURN_IF_ERROR(AddSection(key, *item.as_table(), sections));
    } else {
      RETURN_IF_ERROR(node.is_table() ? AddSection(key, *node.as_table(), sections)
                                      : AddSetting("", key, node, sections[0]));
    }
  }
  std::ranges::stable_sort(sections, {}, &Section::line);
  for (Section& section : sections) RETURN_IF_ERROR(PutInOrder(section.settings));
  return sections;
}

}  // namespace

absl::StatusOr<std::vector<Setting>> ReadConfigFile(const std::filesystem::path& path) {
  const absl::StatusOr<std::string> bytes = ReadFile(path, kMostConfigBytes);
  if (!bytes.ok()) return Invalid("--config: {}", Printable(Message(bytes.status())));
  return ParseConfig(*bytes, Printable(path.string()));
}

absl::StatusOr<std::vector<Setting>> ParseConfig(std::string_view bytes,
                                                 const std::string& file_name) {
  ASSIGN_OR_RETURN(std::vector<Section> sections, ParseSections(bytes, file_name));
  if (sections.size() == 1) return std::move(sections[0].settings);
  return Invalid("{}, line {}: there are no sections or dotted names; write name = value",
                 file_name, sections[1].line);
}

absl::StatusOr<std::vector<Section>> ParseSections(std::string_view bytes,
                                                   const std::string& file_name) {
  absl::StatusOr<std::vector<Section>> sections = SectionsOf(bytes);
  if (!sections.ok()) return Invalid("{}, {}", file_name, Message(sections.status()));
  return sections;
}

absl::StatusOr<bool> ParseSwitch(std::string_view text) {
  const absl::StatusOr<size_t> choice =
      ParseChoice(text, {"false", "true", "no", "yes", "off", "on", "0", "1"});
  if (!choice.ok()) return Invalid("must be true or false");
  return *choice % 2 == 1;
}

std::string Nearest(std::string_view name, const std::vector<std::string>& names) {
  return std::ranges::min(names, {}, [&](const std::string& other) {
    std::vector<size_t> edits(other.size() + 1);
    std::iota(edits.begin(), edits.end(), 0);
    for (const char letter : name) {
      size_t diagonal = edits[0]++;
      for (size_t i = 1; i < edits.size(); ++i) {
        const size_t replaced = diagonal + (letter == other[i - 1] ? 0 : 1);
        diagonal = std::exchange(edits[i], std::min({replaced, edits[i] + 1, edits[i - 1] + 1}));
      }
    }
    // Part of a name, such as "lease", is nearer than its edits say.
    return std::pair(other.find(name) == std::string::npos, edits.back());
  });
}

}  // namespace gpulane
