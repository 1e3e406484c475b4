#pragma once

#include <string>

namespace gpulane::cuda {

// One of the toolkit's libraries. It is loaded at run time, so that only the workloads that call it
// need it, and is never unloaded. Throws JobError.
class MathLibrary {
 public:
  // As in ("cuBLAS", "libcublas", 13).
  MathLibrary(const char* title, const char* stem, int version);

  template <typename Function>
  Function* Find(const char* name) const {
    return reinterpret_cast<Function*>(Address(name));
  }

  // In all of them, 0 is success.
  void Require(int status, const char* call) const;

 private:
  void* Address(const char* name) const;

  const std::string title_;
  void* handle_ = nullptr;
};

}  // namespace gpulane::cuda

// Calls a function of `library()`, which is looked up once, and throws if it fails.
#define GPULANE_MATH(library, function, ...)                                 \
  do {                                                                       \
    static const auto found = library().Find<decltype(function)>(#function); \
    library().Require(found(__VA_ARGS__), #function);                        \
  } while (false)
