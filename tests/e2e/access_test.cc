// Other users, and TCP.

#include "common/os/files.h"
#include "tests/support/loopback.h"
#include "tests/support/other_users.h"

namespace gpulane::testing {
namespace {

namespace fs = std::filesystem;

using UsersTest = OtherUsers;

TEST_F(UsersTest, ByDefaultAnotherUserIsRefusedWithBothUidsAndTheNextWorkerStarts) {
  StartCoordinator("--device host");
  for (const char* command : {"gpuworker --class bulk", "gpuctl status"}) {
    EXPECT_THAT(Run(As(60001, command)).err, AllOf(HasSubstr("uid 0,"), HasSubstr("uid 60001")));
  }
  StartWorker("next", "--class realtime");
}

TEST_F(UsersTest, TheReadGroupMayOnlyRead) {
  StartCoordinator("--device host --read-group 60001");
  StartWorker("camera", "--class realtime");
  for (const char* query : {"status", "report", "events"}) {
    EXPECT_THAT(Run(As(60001, "gpuctl ") + query).out, HasSubstr("camera"));
  }
  for (const char* change :
       {"stop camera", "set camera --reserve 20%", "policy set pool", "shutdown", "evaluate"}) {
    EXPECT_THAT(Run(As(60001, "gpuctl ") + change).err, HasSubstr("uid 60001 may not")) << change;
  }
  EXPECT_THAT(Run(As(60001, "gpuworker --class bulk")).err,
              AllOf(HasSubstr("uid 60001"), HasSubstr("uid 0,")));
  EXPECT_FALSE(Run(As(60002, "gpuctl status")).exit.ok());
}

TEST_F(UsersTest, UnderMultiuserEachRunsAndStopsItsOwnWorkers) {
  EXPECT_THAT(Run(As(60001, "gpucoordinator --device host --multiuser")).err,
              HasSubstr("needs root"));
  StartCoordinator("--device host --multiuser");
  Start(As(60001, "gpuworker --class realtime --name hers"));
  Start(As(60002, "gpuworker --class bulk --name his -- sleep 60"));
  Settled(2);
  EXPECT_EQ(StatusOf("hers").uid(), 60001U);
  EXPECT_THAT(Run(As(60002, "gpuctl stop hers")).err, HasSubstr("hers is uid 60001's"));
  for (const char* change : {"stop his --force", "policy set pool", "shutdown"}) {
    EXPECT_THAT(Run(As(60002, "gpuctl ") + change).err, HasSubstr("may not")) << change;
  }
  EXPECT_TRUE(Run(As(60002, "gpuctl stop his")).exit.ok());
  EXPECT_TRUE(Run("gpuctl stop hers").exit.ok());
}

TEST_F(UsersTest, AWorkerTakesNoOrdersFromAnotherUsersCoordinator) {
  const fs::path theirs = directory_ / "theirs";
  fs::create_directory(theirs);
  ASSERT_EQ(chown(theirs.c_str(), 60001, 60001), 0);
  environment_["GPULANE_RUNTIME_DIR"] = theirs / "run";
  ASSERT_TRUE(
      Start(As(60001, "gpucoordinator --device host --state-dir " + (theirs / "state").string()))
          .Logs("ready at"));
  EXPECT_THAT(Run("gpuworker --class bulk").err, HasSubstr("runs as uid 60001, and this is uid 0"));
  EXPECT_THAT(Run("gpucoordinator --device host").err, HasSubstr("that uid 0 owns"));
}

class TlsTest : public Sandbox {
 protected:
  TlsTest() {
    Certify("ca", "");
    Certify("other-ca", "");
    for (const char* name : {"node", "admin", "viewer"}) Certify(name, "ca");
    Certify("stranger", "other-ca");
  }

  void Certify(const std::string& name, const std::string& signer) {
    const std::string signing =
        signer.empty() ? ""
                       : fmt::format(
                             "-CA {0}.pem -CAkey {0}.key -addext subjectAltName=IP:127.0.0.1 "
                             "-addext basicConstraints=CA:false",
                             Stem(signer));
    const Output output =
        Run(fmt::format("/usr/bin/openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
                        "-noenc -days 2 -subj /CN={0} -out {1}.pem -keyout {1}.key {2}",
                        name, Stem(name), signing));
    EXPECT_TRUE(output.exit.ok()) << output.err;
  }

  std::string Stem(const std::string& name) const { return directory_ / name; }
  std::string Files(const std::string& name, const std::string& authority = "ca") const {
    return fmt::format(" --tls-cert {0}.pem --tls-key {0}.key --tls-ca {1}.pem ", Stem(name),
                       Stem(authority));
  }
};

TEST_F(TlsTest, ASignedCertificateMayReadAndOnlyANamedOneMayChange) {
  const std::string address = FreeLoopbackAddress();
  Program& coordinator =
      StartCoordinator("--device host --tls-owner admin --listen " + address + Files("node"));
  StartWorker("camera", "--class realtime");
  const std::string gpuctl = "gpuctl --address " + address;
  EXPECT_THAT(Run(gpuctl + Files("viewer") + "report").out, HasSubstr("camera"));
  EXPECT_THAT(Run(gpuctl + Files("viewer") + "stop camera").err, HasSubstr("--tls-owner"));
  EXPECT_THAT(Run(gpuctl + Files("stranger") + "status").err,
              HasSubstr("signed the other's certificate"));
  EXPECT_THAT(Run(gpuctl + Files("admin", "other-ca") + "status").err,
              HasSubstr("signed the other's certificate"));
  EXPECT_THAT(Run(gpuctl + Files("admin") + "status --tls-key " + Stem("viewer.key")).err,
              HasSubstr("--tls-key is that of --tls-cert"));
  EXPECT_THAT(Run(gpuctl + Files("admin") + "evaluate").err, HasSubstr("unix:PATH"));
  EXPECT_THAT(Run(gpuctl + Files("admin") + "shutdown").out, HasSubstr("camera has drained"));
  EXPECT_TRUE(coordinator.Finish().exit.ok());
}

TEST_F(TlsTest, SwappedOrMismatchedFilesAreNamed) {
  const std::string start =
      "gpucoordinator --device host --listen " + FreeLoopbackAddress() + Files("node");
  EXPECT_THAT(Run(start + "--tls-key " + Stem("node.pem")).err, HasSubstr("not swapped"));
  EXPECT_THAT(Run(start + "--tls-key " + Stem("admin.key")).err,
              HasSubstr("--tls-key is that of --tls-cert"));
}

}  // namespace
}  // namespace gpulane::testing
