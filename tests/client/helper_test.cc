#include "client/experiment/helper.h"

#include <sched.h>

#include <thread>

#include "common/base/text.h"
#include "tests/support/sandbox.h"

namespace gpulane::testing {
namespace {

// Starts a command that leaves a child, and at once signals its group. Returns that child.
pid_t LeaveAChild() {
  Helper helper =
      Helper::StartUsers({.arguments = {"sh", "-c", "trap '' TERM; kill 0; sleep 40 & echo $!"}})
          .value();
  EXPECT_TRUE(helper.Finish().ok());
  return WholeText<pid_t>(Trim(helper.TakeOutput())).value();
}

TEST(HelperTest, ItsGroupEndsHoweverEarlyThatIsSignalled) {
  std::vector<pid_t> children;
  std::jthread([&] {
    // On one CPU, the command often runs before its guard has.
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    std::generate_n(std::back_inserter(children), 100, LeaveAChild);
  }).join();
  EXPECT_TRUE(Eventually([&] { return std::ranges::none_of(children, Exists); }))
      << std::ranges::count_if(children, Exists) << " are left";
}

TEST(HelperTest, AUsersCommandDoesNotIgnoreTheSignalToStop) {
  Helper helper = Helper::StartUsers({.arguments = {"sh", "-c", "kill $$"}}).value();
  EXPECT_THAT(Message(helper.Finish()), HasSubstr("signal 15"));
}

}  // namespace
}  // namespace gpulane::testing
