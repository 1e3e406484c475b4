#pragma once

#include <string>
#include <string_view>

namespace gpulane {

// systemd's notification socket, if this process has been given one.
class ServiceManager {
 public:
  // Takes the variable out of the environment, so that no child has it. Create it before any
  // thread.
  ServiceManager();

  // Such as "READY=1".
  void Tell(std::string_view state) const;

 private:
  std::string socket_;
};

}  // namespace gpulane
