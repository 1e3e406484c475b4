// Another tool's library in the same process: an interposer that finds what it wraps through
// RTLD_NEXT, and a collector of NVTX ranges. Both print what they see.

#include <cuda.h>
#include <dlfcn.h>
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <cstdio>

extern "C" {

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned,
                                   unsigned, unsigned, unsigned, CUstream stream,
                                   void** arguments) {
  std::puts("the neighbour saw a launch");
  void* next = dlsym(RTLD_NEXT, "cuLaunchCooperativeKernel");
  return reinterpret_cast<decltype(&cuLaunchCooperativeKernel)>(next)(function, 1, 1, 1, 1, 1, 1, 0,
                                                                      stream, arguments);
}

// Were RTLD_NEXT counted from a library before this one, it would find this function itself.
unsigned alarm(unsigned) noexcept {
  const auto next = reinterpret_cast<decltype(&alarm)>(dlsym(RTLD_NEXT, "alarm"));
  Dl_info owner = {};
  dladdr(reinterpret_cast<void*>(next), &owner);
  std::printf("next is in %s\n", owner.dli_fname);
  _exit(std::fflush(stdout));
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangeStartA] =
      reinterpret_cast<NvtxFunctionPointer>(+[](const char* name) -> nvtxRangeId_t {
        std::printf("range %s\n", name);
        return 7;
      });
  *table[NVTX_CBID_CORE_RangeEnd] = reinterpret_cast<NvtxFunctionPointer>(
      +[](nvtxRangeId_t range) { std::printf("end of %lu\n", range); });
  return 1;
}

}  // extern "C"
