// The parts of the registry that need no processes, and choosing a device by name.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/registry/in_force.h"

namespace gpulane {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(SelectDeviceTest, EverySpellingFindsItsDevice) {
  const std::vector<DeviceInfo> gpus = {
      {0, "GPU-1d867bc6-ee44-089e-0000-000000000000", "H100", "0000:3B:00.0"},
      {1, "GPU-1da00000-ee44-089e-0000-000000000000", "H100", "0000:AF:00.0"}};
  for (const char* text : {"1", " CUDA:1", "GPU-1da00000-ee44-089e-0000-000000000000", "gpu-1DA",
                           "1da", "0000:af:00.0", "00000000:AF:00.0", "af:00.0"}) {
    EXPECT_EQ(SelectDevice(gpus, text).value_or(9), 1U) << text;
  }
  EXPECT_EQ(SelectDevice(gpus, "cuda:0").value(), 0U);
  EXPECT_THAT(
      Message(SelectDevice(gpus, "2").status()),
      AllOf(HasSubstr("names no device"), HasSubstr(gpus[0].uuid), HasSubstr(gpus[1].uuid)));
  EXPECT_THAT(Message(SelectDevice(gpus, "GPU-1d").status()), HasSubstr("more than one"));
  EXPECT_THAT(Message(SelectDevice(gpus, "MIG-1d867bc6").status()), HasSubstr("whole GPUs"));
  EXPECT_FALSE(SelectDevice(gpus, "host").ok());
}

TEST(StrangersTest, InAContainerProcessesAreCountedSinceTheirPidsDiffer) {
  DeviceHealth health{.mps = {.census = {.server = 5, .clients = {6}}},
                      .processes = std::map<pid_t, uint64_t>{{9005, 0}, {9006, 0}}};
  EXPECT_THAT(Strangers(health, {6}, /*same_pids=*/false), IsEmpty());
  health.processes->emplace(9007, 0);
  EXPECT_THAT(Strangers(health, {6}, /*same_pids=*/false),
              ElementsAre(HasSubstr("does not manage")));
}

TEST(StrangersTest, AProcessIsNamedOnceAndOnlyWhileItExists) {
  const DeviceHealth health{.mps = {.census = {.clients = {getpid()}}},
                            .processes = std::map<pid_t, uint64_t>{{getpid(), 0}, {INT32_MAX, 0}}};
  EXPECT_THAT(Strangers(health, {}, /*same_pids=*/true), ElementsAre(HasSubstr("no worker owns")));
}

}  // namespace
}  // namespace gpulane
