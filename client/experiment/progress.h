#pragma once

#include <cstdint>
#include <string>

namespace gpulane {

// Shows on stderr how far an evaluation has come: as one changing line on a terminal, and
// otherwise as a line for each step.
class Progress {
 public:
  // With 0, the number of steps is not known.
  explicit Progress(size_t steps);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void BeginStep(const std::string& label);
  // How much of this step's measured time has passed, from 0 to 1.
  void Show(double part) const;

 private:
  const bool terminal_;
  const size_t steps_;
  size_t step_ = 0;
  std::string label_;
};

}  // namespace gpulane
