#pragma once

#include <fmt/format.h>

#include "tests/support/sandbox.h"

namespace gpulane::testing {

// A program of the build's, or one at an absolute path, under another uid and a gid of that number.
inline std::string As(uid_t uid, const std::string& command) {
  return fmt::format("/usr/bin/setpriv --reuid {0} --regid {0} --clear-groups {1}", uid,
                     BuiltProgram(command).string());
}

// A sandbox whose programs can run under other uids.
class OtherUsers : public Sandbox {
 protected:
  void SetUp() override {
    if (!LetOthersIn()) GTEST_SKIP() << "it takes root, and a build that other users can read";
  }
};

}  // namespace gpulane::testing
