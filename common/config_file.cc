#include "common/config_file.h"

#include <iconv.h>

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

namespace gpulane {
namespace {

constexpr size_t kMostBytes = 64 << 10;
// This also bounds the nesting of dotted names.
constexpr size_t kLongestLine = 1024;

// Windows' editors call UTF-16 "Unicode". The parser itself skips UTF-8's mark.
std::string AsUtf8(std::string_view bytes) {
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return std::string(bytes);
  std::string text(2 * bytes.size(), '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::string(bytes);
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  return in_left == 0 ? text.substr(0, text.size() - out_left) : std::string(bytes);
}

// Puts quotes around a value that is written as on a command line.
std::string Quoted(const std::string& line) {
  const size_t equals = line.find('=');
  if (equals == std::string::npos || line.find('#') < equals) return line;
  const std::string value = Trim(line.substr(equals + 1, line.find('#') - equals - 1));
  if (value.empty() || value.find_first_of("\"'[]{}") != std::string::npos) return line;
  return fmt::format("{} = '{}'", line.substr(0, equals), value);
}

absl::StatusOr<std::string> TextOf(const toml::node& node, bool in_list = false) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* number = node.as_integer()) return std::to_string(number->get());
  if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  if (node.is_table()) return Invalid("there are no sections or dotted names; write name = value");
  if (!node.is_array() || in_list)
    return Invalid("a value is text, a number, true or false, or a list of those");
  std::vector<std::string> items;
  for (const toml::node& item : *node.as_array()) {
    ASSIGN_OR_RETURN(items.emplace_back(), TextOf(item, /*in_list=*/true));
  }
  return Join(items, ",");
}

}  // namespace

absl::StatusOr<std::vector<Setting>> ReadConfigFile(const std::filesystem::path& path) {
  const absl::StatusOr<std::string> bytes = ReadFile(path, kMostBytes);
  if (!bytes.ok()) return Invalid("--config: {}", Printable(Message(bytes.status())));
  return ParseConfig(*bytes, Printable(path.string()));
}

absl::StatusOr<std::vector<Setting>> ParseConfig(std::string_view bytes,
                                                 const std::string& file_name) {
  const auto at = [&](size_t line, const std::string& what) {
    return Invalid("{}, line {}: {}", file_name, line, Printable(what));
  };
  std::string text = AsUtf8(bytes);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  text.clear();
  size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (line.size() > kLongestLine)
      return at(number, fmt::format("it is longer than {} bytes", kLongestLine));
    text += Quoted(Trim(line)) + "\n";
  }

  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    return at(error.source().begin.line,
              fmt::format("{}; write name = \"value\", and save as UTF-8", error.description()));
  }
  std::vector<Setting> settings;
  for (const auto& [key, node] : table) {
    Setting& setting =
        settings.emplace_back(Setting{.name = Fold(key.str()), .line = key.source().begin.line});
    std::ranges::replace(setting.name, '_', '-');
    setting.name.erase(0, setting.name.find_first_not_of('-'));
    const absl::StatusOr<std::string> value = TextOf(node);
    if (!value.ok()) return at(setting.line, Message(value.status()));
    setting.value = *value;
  }
  std::ranges::sort(settings, {}, &Setting::line);
  for (const Setting& setting : settings) {
    const Setting& first = *std::ranges::find(settings, setting.name, &Setting::name);
    if (&first != &setting)
      return at(setting.line,
                fmt::format("{} is set on line {} already; keep one", setting.name, first.line));
  }
  return settings;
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
