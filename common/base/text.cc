#include "common/base/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <utf8cpp/utf8.h>

namespace gpulane {
namespace {

absl::string_view View(std::string_view text) { return {text.data(), text.size()}; }

// The length of the printable UTF-8 character that starts `text`, or 0 if none does.
size_t PrintableLength(std::string_view text) {
  const std::string_view first = text.substr(0, 4);
  auto next = first.begin();
  if (utf8::find_invalid(next, first.end()) == next) return 0;
  const uint32_t code = utf8::unchecked::next(next);
  const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return control || reorders ? 0 : next - first.begin();
}

}  // namespace

std::string Fold(std::string_view text) {
  std::string folded = absl::StrReplaceAll(View(text), {{"\u00a0", ""},
                                                        {"\u2009", ""},
                                                        {"\u202f", ""},
                                                        {"\u00b5", "u"},
                                                        {"\u03bc", "u"},
                                                        {"\u039c", "u"},
                                                        {"\u2212", "-"}});
  std::erase_if(folded, absl::ascii_isspace);
  absl::AsciiStrToLower(&folded);
  return folded;
}

std::string Trim(std::string_view text) {
  return std::string(absl::StripAsciiWhitespace(View(text)));
}

std::vector<std::string> Split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces =
      absl::StrSplit(View(text), absl::ByAnyChar(View(separators)), absl::SkipWhitespace());
  for (std::string& piece : pieces) piece = Trim(piece);
  return pieces;
}

std::string Join(const std::vector<std::string>& pieces, std::string_view separator) {
  return absl::StrJoin(pieces, View(separator));
}

std::string Listed(std::vector<std::string> pieces) {
  if (pieces.size() < 2) return Join(pieces, "");
  const std::string last = std::move(pieces.back());
  pieces.pop_back();
  return Join(pieces, ", ") + " and " + last;
}

std::string LastLines(std::string_view text, size_t count) {
  std::vector<std::string> lines = Split(text, "\n");
  if (lines.size() > count) lines.erase(lines.begin(), lines.end() - static_cast<long>(count));
  for (std::string& line : lines) line = Printable(line);
  return Join(lines, "\n");
}

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length == 0) {
      printable += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else {
      printable += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return printable;
}

std::string WithCommas(uint64_t number) {
  if (number < 1000) return std::to_string(number);
  return fmt::format("{},{:03}", WithCommas(number / 1000), number % 1000);
}

std::string HtmlText(std::string_view text) {
  return absl::StrReplaceAll(
      Printable(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

// By fmt's estimate: padding to a width adds whatever the text lacks of it.
size_t WidthOf(const std::string& text) {
  const size_t ample = 2 * text.size();
  return ample + text.size() - fmt::formatted_size("{:<{}}", text, ample);
}

std::string Clipped(std::string text, size_t width) {
  if (WidthOf(text) <= width) return text;
  while (!text.empty() && WidthOf(text) >= width) {
    while ((text.back() & 0xc0) == 0x80) text.pop_back();
    text.pop_back();
  }
  return width == 0 ? "" : text + "…";
}

size_t FirstNonText(std::string_view bytes) {
  const auto invalid = utf8::find_invalid(bytes.begin(), bytes.end());
  return std::min(invalid == bytes.end() ? bytes.npos : invalid - bytes.begin(), bytes.find('\0'));
}

std::string Counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", WithCommas(count), noun, count == 1 ? "" : "s");
}

}  // namespace gpulane
