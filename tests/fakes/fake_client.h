#pragma once

#include <cuda.h>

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

}  // namespace gpulane::fakes
