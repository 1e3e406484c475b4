#include "common/base/table.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>

#include "common/base/text.h"

namespace gpulane {
namespace {

std::string CsvCell(std::string cell) {
  const size_t first = cell.find_first_not_of(' ');
  const bool formula = first != std::string::npos &&
                       std::string_view("=+-@\t\r").find(cell[first]) != std::string_view::npos;
  const bool number = cell.find_first_not_of("-.0123456789") == std::string::npos &&
                      WholeText<double>(cell).has_value();
  if (formula && !number) cell.insert(0, 1, '\'');
  if (cell.find_first_of(",;\"\r\n\t") == std::string::npos) return cell;
  return '"' + absl::StrReplaceAll(cell, {{"\"", "\"\""}}) + '"';
}

}  // namespace

std::vector<std::vector<std::string>> Table::WithHeadings() const {
  std::vector<std::vector<std::string>> rows(1);
  for (const Column& column : columns_) rows[0].push_back(column.heading);
  rows.insert(rows.end(), rows_.begin(), rows_.end());
  for (std::vector<std::string>& row : rows) row.resize(columns_.size());
  return rows;
}

std::string Table::ToText() const {
  std::vector<std::vector<std::string>> rows = WithHeadings();
  for (size_t i = 0; i < columns_.size(); ++i) {
    size_t width = 0;
    for (std::vector<std::string>& row : rows) {
      row[i] = Printable(row[i]);
      width = std::max(width, WidthOf(row[i]));
    }
    for (std::vector<std::string>& row : rows) {
      const size_t side = columns_[i].align == Align::kLeft ? row[i].size() : 0;
      row[i].insert(side, width - WidthOf(row[i]), ' ');
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    const std::string line = Join(row, "  ");
    text += line.substr(0, line.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string Table::ToCsv() const {
  std::string text;
  for (std::vector<std::string>& row : WithHeadings()) {
    std::ranges::transform(row, row.begin(), CsvCell);
    text += Join(row, ",");
    text += '\n';
  }
  return text;
}

std::string Table::ToHtml() const {
  std::string html = "<div class=\"table\"><table>\n";
  const char* tag = "th";
  for (const std::vector<std::string>& row : WithHeadings()) {
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      html +=
          fmt::format("<{0}{1}>{2}</{0}>", tag,
                      columns_[i].align == Align::kRight ? " class=\"n\"" : "", HtmlText(row[i]));
    }
    html += "</tr>\n";
    tag = "td";
  }
  return html + "</table></div>\n";
}

}  // namespace gpulane
