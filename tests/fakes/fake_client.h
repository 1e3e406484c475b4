#pragma once

#include <cuda.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/fakes/fake_world.h"

namespace gpulane::fakes {

// This process as the fake driver sees it. Set by cuInit.
struct Client {
  std::vector<int> visible_gpus;
  int daemon = -1;  // The connection, under MPS.
  int sms = kSms;
  CUresult error = CUDA_SUCCESS;

  // The sticky error, once a fault, termination or the server's death has hit this client.
  CUresult Health();
};

Client& ThisClient();

// A context is here just its number of SMs; the primary one has this in their place.
inline constexpr uintptr_t kPrimaryContext = 0x1000;
// Of this thread's context; 0 unless it is a green one.
int GreenSms();

// Adds a line to the trace, if a test has made that file.
void Trace(const std::string& line);

// The GPU's clock has another epoch, and runs 100 ppm fast.
uint64_t GpuNowNs();

// One piece of a stream's work. It returns false while it has to wait.
using Step = std::function<bool()>;

}  // namespace gpulane::fakes

struct CUfunc_st {
  const char* name;
  gpulane::fakes::Step (*bind)(const void* arguments, uint64_t threads, int priority);
};
