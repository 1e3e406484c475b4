// A program that knows nothing of gpulane, and does with the driver what its arguments say:
// scripted ROUTE ACTION... The route is "dlsym" or "proc", or in scripted-linked "linked"; with
// "-ptsz" after it, the program uses per-thread default streams.

#include <cuda.h>
#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <map>
#include <numeric>
#include <thread>
#include <vector>

#include "tests/fakes/fake_groups.h"

extern "C" {
decltype(cuLaunchKernel) cuLaunchKernel_ptsz;
decltype(cuLaunchKernelEx) cuLaunchKernelEx_ptsz;
decltype(cuLaunchCooperativeKernel) cuLaunchCooperativeKernel_ptsz;
decltype(cuGraphLaunch) cuGraphLaunch_ptsz;
decltype(cuStreamSynchronize) cuStreamSynchronize_ptsz;
}

namespace {

namespace fakes = gpulane::fakes;

std::string route;
bool per_thread = false;

void* Find(const std::string& name, bool has_twin) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  const bool twin = per_thread && has_twin;
  if (route == "dlsym") return dlsym(driver, (twin ? name + "_ptsz" : name).c_str());
  // As the CUDA runtime does, it first asks for this function itself.
  auto get = reinterpret_cast<decltype(&cuGetProcAddress)>(dlsym(driver, "cuGetProcAddress_v2"));
  get("cuGetProcAddress", reinterpret_cast<void**>(&get), 12000, 0, nullptr);
  void* function = nullptr;
  get(name.substr(0, name.find('_')).c_str(), &function, 12000,
      twin ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0, nullptr);
  return function;
}

#define QUOTED(name) #name
#ifdef LINKED
#define DRIVER(name) (&(name))
#define TWINNED(name) (per_thread ? &name##_ptsz : &(name))
#else
#define DRIVER(name) reinterpret_cast<decltype(&(name))>(Find(QUOTED(name), false))
#define TWINNED(name) reinterpret_cast<decltype(&(name))>(Find(QUOTED(name), true))
#endif

void Check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  std::fprintf(stderr, "CUDA error %d\n", result);
  std::exit(70);
}

void Say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

CUfunction kernel = nullptr;
CUstream stream = nullptr;
bool loads = false;  // Whether it loads a kernel in each step of training.
fakes::Note note;
void* arguments[] = {&note};

void Open() {
  CUcontext primary = nullptr;
  CUcontext current = nullptr;
  Check(DRIVER(cuInit)(0));
  Check(DRIVER(cuDevicePrimaryCtxRetain)(&primary, 0));
  Check(DRIVER(cuCtxSetCurrent)(primary));
  Check(DRIVER(cuCtxGetCurrent)(&current));
  Check(current == primary ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT);
  Check(DRIVER(cuModuleGetFunction)(&kernel, nullptr, fakes::Note::kKernel));
}

CUresult TryLaunch() {
  return TWINNED(cuLaunchKernel)(kernel, note.needs_sms ? 1056 : 1, 1, 1, 1, 1, 1, 0, stream,
                                 arguments, nullptr);
}

void Launch() { Check(TryLaunch()); }

void Attempt() { Say(TryLaunch() == CUDA_SUCCESS ? "launched" : "failed"); }

void Synchronize() { Check(TWINNED(cuStreamSynchronize)(stream)); }

void Sleep(int64_t ms) { std::this_thread::sleep_for(std::chrono::milliseconds(ms)); }

// Captures two kernels on a stream that has work in flight, slowly, and launches the graph.
void Graph(bool on_own_stream) {
  CUstream before = stream;
  CUgraph graph = nullptr;
  stream = CU_STREAM_PER_THREAD;
  if (!on_own_stream) Check(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
  Launch();
  Check(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  Launch();
  Sleep(20);
  Launch();
  Check(DRIVER(cuStreamEndCapture)(stream, &graph));
  if (!on_own_stream) Check(DRIVER(cuStreamDestroy)(stream));
  stream = before;
  Check(TWINNED(cuGraphLaunch)(reinterpret_cast<CUgraphExec>(graph), stream));
}

void Copy(size_t mebibytes) {
  std::vector<uint32_t> sent(mebibytes << 18);
  std::vector<uint32_t> received(sent.size());
  std::iota(sent.begin(), sent.end(), 1);
  Check(DRIVER(cuMemcpyHtoDAsync)(reinterpret_cast<CUdeviceptr>(received.data()), sent.data(),
                                  mebibytes << 20, stream));
  Check(DRIVER(cuStreamSynchronize)(stream));
  Say(sent == received ? "copied" : "miscopied");
}

void Fork() {
  if (const pid_t child = fork(); child != 0) {
    int status = 0;
    waitpid(child, &status, 0);
    Say("child " + std::to_string(status));
  } else {
    raise(SIGTERM);
  }
}

// As a trainer in Python does, it looks only between two steps whether it has been asked to end.
// It then runs a kernel labelled s, for its checkpoint.
void Train(int steps) {
  static volatile std::sig_atomic_t asked = 0;
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { asked = 1; });
  alarm(120);
  Launch();
  Say("ready");
  for (int step = 1; step != steps && asked == 0; ++step) {
    Synchronize();
    Launch();
    if (loads) Check(DRIVER(cuFuncLoad)(kernel));
  }
  note.label = 's';
  Launch();
  Synchronize();
  Say(asked == 0 ? "done" : "saved");
}

void Act(const std::string& action, const std::string& value) {
  const int number = std::atoi(value.c_str());
  const std::map<std::string, std::function<void()>> actions = {
      {"open", Open},
      {"launch", Launch},
      {"attempt", Attempt},
      // Before "open", this runs after the library's own handler, as a global's destructor does.
      {"release-and-attempt-at-exit",
       [] {
         std::atexit([] {
           DRIVER(cuDevicePrimaryCtxRelease)(0);
           Attempt();
         });
       }},
      {"sync", Synchronize},
      {"graph", [&] { Graph(value == "per-thread"); }},
      {"fork", Fork},
      // A child that calls the driver once and has no context, as a data loader may.
      {"loader",
       [] {
         if (fork() != 0) return;
         prctl(PR_SET_PDEATHSIG, SIGKILL);
         CUcontext context = nullptr;
         DRIVER(cuCtxSetCurrent)(context);
         DRIVER(cuMemFree)(0);
         Sleep(120'000);
         _exit(0);
       }},
      {"copy", [&] { Copy(number); }},
      {"sleep", [&] { Sleep(number); }},
      {"say", [&] { Say(value); }},
      {"label", [&] { note.label = value[0]; }},
      {"length", [&] { note.ns = number * int64_t{1'000'000}; }},
      {"wide", [] { note.needs_sms = true; }},
      {"launches",
       [&] {
         for (int i = 0; i < number; ++i) Launch();
       }},
      {"newer", [] { Find("cuMemcpyOfANewerDriverAsync", false); }},
      {"extended",
       [] {
         const CUlaunchConfig config{.gridDimX = 1, .hStream = stream};
         Check(TWINNED(cuLaunchKernelEx)(&config, kernel, arguments, nullptr));
       }},
      {"cooperative",
       [] {
         Check(TWINNED(cuLaunchCooperativeKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments));
       }},
      {"stream", [&] { Check(DRIVER(cuStreamCreateWithPriority)(&stream, 0, number)); }},
      {"legacy", [] { stream = CU_STREAM_LEGACY; }},
      {"default", [] { stream = nullptr; }},
      {"reset", [] { Check(DRIVER(cuDevicePrimaryCtxReset)(0)); }},
      {"own-context",
       [] {
         CUcontext context = nullptr;
         using Create = CUresult (*)(CUcontext*, unsigned, CUdevice);
         Check(reinterpret_cast<Create>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxCreate_v2"))(
             &context, 0, 0));
       }},
      {"sms",
       [] {
         int sms = 0;
         Check(DRIVER(cuDeviceGetAttribute)(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
         Say("sms " + std::to_string(sms));
       }},
      {"allocate",
       [&] {
         CUdeviceptr address = 0;
         Say("allocated " + std::to_string(DRIVER(cuMemAlloc)(&address, size_t(number) << 20)));
       }},
      {"device",
       [&] {
         CUcontext primary = nullptr;
         Check(DRIVER(cuDevicePrimaryCtxRetain)(&primary, number));
         Check(DRIVER(cuCtxSetCurrent)(primary));
       }},
      {"gpus",
       [] {
         int count = 0;
         Check(DRIVER(cuInit)(0));
         Check(DRIVER(cuDeviceGetCount)(&count));
         std::string line = fakes::Variable("CUDA_VISIBLE_DEVICES") + " is";
         for (CUdevice device = 0; device < count; ++device) {
           CUuuid uuid;
           Check(DRIVER(cuDeviceGetUuid)(&uuid, device));
           line += " " + std::to_string(uuid.bytes[1] & 15);
         }
         Say(line);
       }},
      {"train", [&] { Train(number); }},
      {"loads", [] { loads = true; }},
      // As the driver does for a process that is parked and restored.
      {"regroup", [&] { fakes::RemakeGroups(number); }},
      {"managed",
       [] {
         CUdeviceptr address = 0;
         Check(DRIVER(cuMemAllocManaged)(&address, 4096, CU_MEM_ATTACH_GLOBAL));
       }},
      {"share",
       [] {
         CUipcMemHandle handle;
         CUdeviceptr address = 0;
         Check(DRIVER(cuIpcGetMemHandle)(&handle, 0));
         Check(DRIVER(cuIpcOpenMemHandle)(&address, handle, 0));
       }},
      // Until a test makes a file of this name.
      {"await",
       [&] {
         for (int tries = 0; tries < 12'000 && !fakes::IsOn(value); ++tries) Sleep(10);
       }},
      // For two minutes at most, with this many milliseconds between.
      {"repeat",
       [&] {
         for (alarm(120);; Sleep(number)) {
           Launch();
           Synchronize();
         }
       }},
      {"thread",
       [] {
         CUcontext context = nullptr;
         Check(DRIVER(cuCtxGetCurrent)(&context));
         std::thread([context] {
           Check(DRIVER(cuCtxSetCurrent)(context));
           for (;; Sleep(20)) Launch();
         }).detach();
       }},
      {"ignore-term", [] { std::signal(SIGTERM, SIG_IGN); }},
      {"reset-term", [] { Say(std::signal(SIGTERM, SIG_DFL) == SIG_DFL ? "default" : "changed"); }},
      {"raise", [&] { raise(number); }},
      {"_exit", [&] { _exit(number); }},
  };
  actions.at(action)();
}

}  // namespace

int main(int argc, char** argv) {
  route = argv[1];
  per_thread = route.ends_with("-ptsz");
  route = route.substr(0, route.find('-'));
  for (int i = 2; i < argc; ++i) {
    const std::string word = argv[i];
    const size_t equals = word.find('=');
    Act(word.substr(0, equals), equals == std::string::npos ? "" : word.substr(equals + 1));
  }
}
