// Several users on one real MPS server. Needs an idle GPU, and root.

#include "tests/support/other_users.h"

namespace gpulane::testing {
namespace {

using NodeUsersTest = OtherUsers;

TEST_F(NodeUsersTest, TwoUsersShareTheGpuAcrossARestartAndAStubbornStop) {
  Program& coordinator = StartCoordinator("--device 0 --multiuser");
  Program& hers = Start(As(60001, "gpuworker --class realtime --gate on --name hers"));
  Start(As(60002, "gpuworker --class bulk --name his"));
  // The shell ignores SIGTERM, and so its child does.
  Program& stubborn =
      Start(As(60002, "gpuworker --class bulk --name stubborn --grace 500ms -- sh -c"),
            {"trap '' TERM; exec \"$0\" busy", BuiltProgram("gpu_plain_program")});
  ASSERT_TRUE(Eventually([&] { return stubborn.Said("ready"); }));
  Settled(3);

  coordinator.Stop(SIGKILL);
  StartCoordinator("--device 0 --multiuser");
  const v1::Status status = Settled(3);
  for (const v1::WorkerStatus& worker : status.workers())
    EXPECT_THAT(status.devices(0).mps_client_pids(), Contains(worker.job_pid())) << worker.name();
  EXPECT_EQ(StatusOf("hers").uid(), 60001U);
  EXPECT_TRUE(Eventually([&] { return ReportOf("his").gated_seconds() > 0; }));

  EXPECT_THAT(Run(As(60002, "gpuctl stop stubborn")).out, HasSubstr("was terminated"));
  EXPECT_TRUE(MakesProgress("hers"));
  EXPECT_TRUE(MakesProgress("his"));
  EXPECT_EQ(ReportOf("hers").restarts(), 0U);
  EXPECT_TRUE(Run("gpuctl shutdown").exit.ok());
  EXPECT_TRUE(hers.Finish().exit.ok()) << hers.Log();
}

}  // namespace
}  // namespace gpulane::testing
