#pragma once

#include "common/os/files.h"
#include "tests/support/sandbox.h"

namespace gpulane::testing {

// A sandbox whose programs can run under other uids.
class OtherUsers : public Sandbox {
 protected:
  void SetUp() override {
    namespace fs = std::filesystem;
    fs::permissions(directory_, fs::perms::group_exec | fs::perms::others_exec,
                    fs::perm_options::add);
    if (!Run(As(60001, "gpuctl --version")).exit.ok())
      GTEST_SKIP() << "it takes root, and a build that other users can read";
  }

  static std::string As(uid_t uid, const std::string& command) {
    return fmt::format("/usr/bin/setpriv --reuid {0} --regid {0} --clear-groups {1}", uid,
                       SiblingProgram(command).string());
  }
};

}  // namespace gpulane::testing
