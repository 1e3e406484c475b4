#include "common/base/units.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "common/base/text.h"

namespace gpulane {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

template <typename Parser>
void ExpectRefused(Parser parse, const std::string& text, const char* cause, const char* spelling) {
  const absl::Status status = parse(text).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << text;
  EXPECT_THAT(Message(status), AllOf(HasSubstr(cause), HasSubstr(spelling))) << text;
}

TEST(UnitsTest, SharesAsPeopleTypeThem) {
  for (const char* text : {"10", "10%", " 10 % ", "10\u00a0%"})
    EXPECT_EQ(ParseShare(text).value(), Share{10});
  for (const char* text : {"12.5 %", "12,5%", "12,5"})
    EXPECT_EQ(ParseShare(text).value(), Share{12.5});
  for (const char* text : {"8sm", "8 SMs"})
    EXPECT_EQ(ParseShare(text).value(), (Share{8, Share::Unit::kSms}));
  EXPECT_EQ(ParseShare("0.7%").value(), Share{0.7});
}

TEST(UnitsTest, ARefusedShareNamesTheCauseAndARightSpelling) {
  ExpectRefused(ParseShare, "0.7", "ambiguous", "70% or 0.7%");
  ExpectRefused(ParseShare, "0", "no share", "10%");
  ExpectRefused(ParseShare, "150", "more than 100%", "10%");
  ExpectRefused(ParseShare, "nan", "number", "10%");
  ExpectRefused(ParseShare, "", "number", "10%");
  ExpectRefused(ParseShare, "1.5sm", "number of SMs", "8sm");
}

TEST(UnitsTest, MemoryIsBinaryInEverySpelling) {
  for (const char* text : {"2G", "2GB", "2Gi", "2 GiB", "2048m"})
    EXPECT_EQ(ParseBytes(text).value(), 2ULL << 30);
  EXPECT_EQ(ParseBytes("1.5G").value(), 1536ULL << 20);
  EXPECT_EQ(ParseBytes("4096m").value(), 4ULL << 30);
  ExpectRefused(ParseBytes, "2048", "no unit", "2G");
  ExpectRefused(ParseBytes, "-2G", "negative", "2G");
  ExpectRefused(ParseBytes, "1,024M", "ambiguous", "2G");
  ExpectRefused(ParseBytes, "99999999999T", "too large", "2G");
}

TEST(UnitsTest, TimesAsPeopleTypeThem) {
  for (const char* text : {"500us", "500µs", "500μs", "0.5 ms", "0,5MS"})
    EXPECT_EQ(ParseTimeNs(text).value(), 500'000);
  EXPECT_EQ(ParseTimeNs("2s").value(), 2'000'000'000);
  EXPECT_EQ(ParseTimeNs("5m").value(), 300'000'000'000);
  EXPECT_EQ(ParseTimeNs("0").value(), 0);
  EXPECT_EQ(ParsePeriodNs("1kHz").value(), 1'000'000);
  EXPECT_EQ(ParsePeriodNs("50 Hz").value(), 20'000'000);
  ExpectRefused(ParseTimeNs, "500", "no unit", "500us");
  ExpectRefused(ParseTimeNs, "-1s", "negative", "2s");
  ExpectRefused(ParseTimeNs, "1kHz", "rate", "2s");
  ExpectRefused(ParsePeriodNs, "0Hz", "above zero", "1kHz");
}

TEST(UnitsTest, CountsTakeThousandsSeparatorsOnly) {
  EXPECT_EQ(ParseCount("1,234,567", 1, 1e9).value(), 1234567U);
  for (const char* text : {"1,5", "1.5", "-1", "0", "1e3", ""})
    EXPECT_FALSE(ParseCount(text, 1, 1e9).ok()) << text;
}

TEST(UnitsTest, CpuLists) {
  EXPECT_THAT(ParseCpuList("4, 0-2,1").value(), ::testing::ElementsAre(0, 1, 2, 4));
  for (const char* text : {"", "3-1", "-1", "a", "0-99999"})
    EXPECT_FALSE(ParseCpuList(text).ok()) << text;
}

RC_GTEST_PROP(UnitsTest, CaseAndSpacesNeverMatter, ()) {
  const auto amount = *rc::gen::inRange<int64_t>(1, 100);
  const auto scrambled = [&](const std::string& unit) {
    std::string text = std::string(*rc::gen::inRange(0, 3), ' ') + std::to_string(amount);
    for (const char c : unit) {
      if (*rc::gen::arbitrary<bool>()) text += ' ';
      text += *rc::gen::arbitrary<bool>() ? static_cast<char>(std::toupper(c)) : c;
    }
    return text;
  };
  RC_ASSERT(ParseTimeNs(scrambled("ms")).value() == amount * 1'000'000);
  RC_ASSERT(ParseBytes(scrambled("gib")).value() == static_cast<uint64_t>(amount) << 30);
  RC_ASSERT(ParseShare(scrambled("sm")).value().amount == static_cast<double>(amount));
}

RC_GTEST_PROP(UnitsTest, AnyTextIsInRangeOrRefusedPrintably, ()) {
  const std::string text = *rc::gen::container<std::string>(
      rc::gen::elementOf(std::string("0123456789.,-+ %smkhzg\x1b\xff")));
  const auto share = ParseShare(text);
  RC_ASSERT(share.value_or(Share{1}).amount > 0);
  RC_ASSERT(ParsePeriodNs(text).value_or(1) > 0);
  RC_ASSERT(ParseBytes(text).value_or(1) > 0U);
  RC_ASSERT(Printable(Message(share.status())) == Message(share.status()));
}

}  // namespace
}  // namespace gpulane
