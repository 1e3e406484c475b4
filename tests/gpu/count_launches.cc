// A library for CUDA_INJECTION64_PATH. It counts, through CUPTI, the launches whose kernels have
// run on the GPU, and at exit appends that number to the file that LAUNCH_COUNT_FILE names. A graph
// has been launched as often as its first kernel has run.

#include <cupti.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>

namespace {

constexpr size_t kBufferBytes = 8 << 20;
std::mutex mutex;
uint64_t launches = 0;
auto& first_nodes = *new std::map<uint32_t, uint64_t>;

void GiveBuffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferBytes));
  *size = kBufferBytes;
  *most_records = 0;
}

void ReadBuffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/,
                size_t used) {
  const std::scoped_lock lock(mutex);
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    const auto& kernel = *reinterpret_cast<CUpti_ActivityKernel9*>(record);
    const uint64_t first =
        first_nodes.try_emplace(kernel.graphId, kernel.graphNodeId).first->second;
    if (kernel.graphId == 0 || kernel.graphNodeId == first) ++launches;
  }
  std::free(buffer);
}

void WriteCount() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::scoped_lock lock(mutex);
  std::ofstream(std::getenv("LAUNCH_COUNT_FILE"), std::ios::app) << launches << '\n';
}

}  // namespace

extern "C" int InitializeInjection() {
  std::atexit(WriteCount);
  return cuptiActivityRegisterCallbacks(GiveBuffer, ReadBuffer) == CUPTI_SUCCESS &&
         cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS;
}
