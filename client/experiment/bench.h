#pragma once

#include <map>
#include <memory>

#include "client/experiment/run.h"

namespace gpulane {

// Runs a scenario's treatments on a testbed, each against baselines.
class Bench {
 public:
  // Checks the scenario, which must outlive it, and each of its policies.
  static absl::StatusOr<Bench> Open(const Address& address, const Venue& venue,
                                    const Scenario& scenario);

  // The scenario's, or all.
  const Words& policies() const { return policies_; }
  const v1::DeviceStatus& device() const { return testbed_->device(); }

  // How many runs the baselines of these treatments take.
  size_t BaselineRuns(const std::vector<Treatment>& treatments) const;
  // Measures the baselines that it lacks, and then the treatment.
  absl::StatusOr<Trial> Run(const Treatment& treatment, int64_t duration_ns, Progress& progress);
  void ForgetBaselines() { baselines_.clear(); }

  // With all but the recommendation.
  v1::Evaluation Summary(std::span<const Series> measured) const;

 private:
  Bench(std::unique_ptr<Testbed> testbed, const Scenario& scenario)
      : testbed_(std::move(testbed)), scenario_(&scenario) {}

  absl::Status ChoosePolicies();

  std::unique_ptr<Testbed> testbed_;
  const Scenario* scenario_;
  Words policies_;
  std::map<std::string, v1::WorkerReport> baselines_;  // By kind of worker.
};

}  // namespace gpulane
