#pragma once

#include <string>
#include <vector>

namespace gpulane {

// Rows of text, for a terminal or a spreadsheet. Cells may hold users' text.
class Table {
 public:
  enum class Align { kLeft, kRight };
  struct Column {
    std::string heading;
    Align align = Align::kLeft;
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}
  void AddRow(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }

  std::string ToText() const;
  // RFC 4180 quoting. A cell that a spreadsheet would run as a formula gets a leading apostrophe.
  std::string ToCsv() const;
  std::string ToHtml() const;

 private:
  std::vector<std::vector<std::string>> WithHeadings() const;

  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace gpulane
