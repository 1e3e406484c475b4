#include "common/base/table.h"

#include <gtest/gtest.h>

#include "common/base/text.h"

namespace gpulane {
namespace {

TEST(TableTest, ColumnsLineUpByWidthOnScreen) {
  Table table({{"A"}, {"B", Table::Align::kRight}});
  table.AddRow({"日本", "5 µs"});
  table.AddRow({"é", "1"});
  EXPECT_EQ(table.ToText(), "A        B\n日本  5 µs\né        1\n");
}

TEST(TableTest, CsvCellsAreNeverFormulas) {
  Table table({{"cell"}});
  for (const char* cell : {"=1+1", " @x", "-2+3", "-5", "a,\"b\""}) table.AddRow({cell});
  EXPECT_EQ(table.ToCsv(), "cell\n'=1+1\n' @x\n'-2+3\n-5\n\"a,\"\"b\"\"\"\n");
}

TEST(TextTest, ControlCharactersAndBrokenUtf8AreEscaped) {
  EXPECT_EQ(Printable("é日本🙂"), "é日本🙂");
  EXPECT_EQ(Printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(Printable("\xc2\x9b \xe6\x97"), "\\xc2\\x9b \\xe6\\x97");
}

}  // namespace
}  // namespace gpulane
