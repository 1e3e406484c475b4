#include "common/base/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <iconv.h>

namespace gpulane {
namespace {

absl::string_view View(std::string_view text) { return {text.data(), text.size()}; }

// The length of the printable UTF-8 character that starts `text`, or 0 if none does.
size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = lead >= 0xf0 ? 4 : (lead >= 0xe0 ? 3 : 2);
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  const uint32_t least = length == 2 ? 0xa0 : (length == 3 ? 0x800 : 0x10000);
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  const bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code >= least && code <= 0x10ffff && !surrogate && !reorders ? length : 0;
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

std::string Counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", WithCommas(count), noun, count == 1 ? "" : "s");
}

}  // namespace gpulane
