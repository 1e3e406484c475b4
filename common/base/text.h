// Small operations on text that people typed or that programs printed.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpulane {

// Lower case, without spaces (no-break and thin ones included), and with "u" for the micro sign.
std::string Fold(std::string_view text);

std::string Trim(std::string_view text);

// The non-empty, trimmed pieces between any of the separators.
std::vector<std::string> Split(std::string_view text, std::string_view separators);

std::string Join(const std::vector<std::string>& pieces, std::string_view separator);
// "a", "a and b", "a, b and c".
std::string Listed(std::vector<std::string> pieces);

// The last `count` non-empty lines.
std::string LastLines(std::string_view text, size_t count);

// Makes text safe for a terminal, a log line and a protobuf string: control characters and bytes
// that are not UTF-8 become \xNN.
std::string Printable(std::string_view text);
// The same, for HTML text or a quoted attribute.
std::string HtmlText(std::string_view text);

// Terminal columns.
size_t WidthOf(const std::string& text);
// Printable text, cut to that many columns with an ellipsis if it is wider.
std::string Clipped(std::string text, size_t width);

// Where the first byte is that UTF-8 text cannot have; npos if there is none.
size_t FirstNonText(std::string_view bytes);
inline constexpr const char* kSaveAsUtf8 = "it is not UTF-8 text; save it as UTF-8";

// "1 job", "2,500 jobs".
std::string Counted(uint64_t count, std::string_view noun);
std::string WithCommas(uint64_t number);

// The number that makes up all of `text`.
template <typename Number>
std::optional<Number> WholeText(std::string_view text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

}  // namespace gpulane
