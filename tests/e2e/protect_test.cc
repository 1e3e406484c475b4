// The pool, the gate and protected copies reaching real job processes, on fake GPUs.

#include "gpulane/v1/coordinator.pb.h"
#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

class ProtectTest : public FakeGpus {
 protected:
  // Too many warps for a reservation.
  static constexpr const char* kWide =
      "--class realtime --blocks 100 --iterations 1 --period 200ms ";
};

TEST_F(ProtectTest, ThePoolShrinksAndGrowsWithoutRestartingAnyone) {
  StartCoordinator("--device 0");
  StartWorker("one", kBulk);
  StartWorker("two", kBulk + std::string("--streams 3 --slice 4"));
  const pid_t job = StatusOf("two").job_pid();
  const auto pool = [&](int workers) {
    const v1::Status status = Settled(workers);
    EXPECT_EQ(status.workers(0).measured().sms(), status.workers(1).measured().sms());
    return status.workers(0).measured().sms();
  };
  Program& camera = StartWorker("camera", kRealtime);
  EXPECT_EQ(pool(3), 124U);
  EXPECT_EQ(Ask<v1::Reservation>("set camera --reserve 20%").sms(), 28U);
  EXPECT_EQ(pool(3), 104U);
  camera.Stop();
  EXPECT_EQ(pool(2), 132U);
  EXPECT_EQ(StatusOf("two").job_pid(), job);
  EXPECT_EQ(Ask<v1::Stopped>("stop two").workers(0).failure(), "");
}

TEST_F(ProtectTest, ARefusedReservationChangesNothing) {
  StartCoordinator("--device 0");
  StartWorker("train", kBulk);
  StartWorker("camera", kRealtime);
  EXPECT_THAT(Run("gpuctl set camera --reserve 100%").err, HasSubstr("train holds"));
  EXPECT_THAT(Run("gpuctl set train --reserve 10%").err, HasSubstr("only to --class realtime"));
  EXPECT_EQ(StatusOf("camera").granted().reserved_sms(), 8U);
}

TEST_F(ProtectTest, WithoutGreenContextsPercentagesStandInAndStatusSaysSo) {
  Switch(fakes::kNoGreenContexts, true);
  StartCoordinator("--device 0");
  StartWorker("camera", kRealtime);
  StartWorker("train", kBulk);
  EXPECT_EQ(Settled(2).workers(1).granted().thread_percent(), 94);
  EXPECT_THAT(Run("gpuctl status").out, HasSubstr("no green contexts"));
}

TEST_F(ProtectTest, AWideJobGatesBulkOnEveryStreamAndKeepsNoSmsFree) {
  StartCoordinator("--device 0");
  Program& bulk = StartWorker("train", kBulk + std::string("--streams 2 --slice 3"));
  StartWorker("camera", kWide);
  const v1::Status status = Settled(2);
  EXPECT_EQ(status.workers(0).measured().sms(), 132U);
  EXPECT_TRUE(status.workers(1).granted().notice());
  EXPECT_TRUE(Eventually([&] { return ReportOf("train").gated_seconds() > 0; }));
  EXPECT_TRUE(bulk.Stop().exit.ok()) << bulk.Log();
}

TEST_F(ProtectTest, GatedBulkEndsWithItsScheduleHoweverLongTheLease) {
  StartCoordinator("--device 0 --gate-lease 60s --bulk-min-share 0");
  Program& bulk = StartWorker("train", kBulk + std::string("--duration 2s --grace 4s"));
  StartWorker("camera", "--class realtime --gate on --iterations 2000 --period 100us");
  EXPECT_TRUE(bulk.Finish().exit.ok()) << bulk.Log();
}

TEST_F(ProtectTest, AChangeOfPolicyRestartsOnlyThoseThatNeedIt) {
  StartCoordinator("--device 0");
  StartWorker("train", kBulk);
  StartWorker("camera", kRealtime);
  const auto restarted = [&](const std::string& policy) {
    const auto change = Ask<v1::PolicyChange>("policy set " + policy);
    Settled(2);
    return std::vector<std::string>(change.restarted().begin(), change.restarted().end());
  };
  EXPECT_THAT(restarted("gate"), IsEmpty());
  EXPECT_THAT(restarted("pool"), IsEmpty());
  EXPECT_THAT(restarted("reserve"), ::testing::ElementsAre("train"));
  EXPECT_THAT(restarted("isolated"), ::testing::ElementsAre("train", "camera"));
  EXPECT_FALSE(StatusOf("train").measured().mps());
}

TEST_F(ProtectTest, CopiesArriveByKernelAndByEngine) {
  StartCoordinator("--device 0");
  Program& bulk = StartWorker("load", "--class bulk --workload copy --bytes 33M");
  for (const std::string copies :
       {"--copy-in 64K --copy-out 16b", "--copy-in 2M --copy-out 2M --gate on"}) {
    const Output output = Run("gpuworker --jobs 20 --warmup 0s " + std::string(kRealtime) + copies);
    EXPECT_TRUE(output.exit.ok()) << output.err;
    EXPECT_THAT(output.err, HasSubstr("small copies by kernel"));
  }
  EXPECT_THAT(bulk.Log(), HasSubstr("gate on copies"));
  EXPECT_TRUE(bulk.Stop().exit.ok()) << bulk.Log();
}

}  // namespace
}  // namespace gpulane::testing
