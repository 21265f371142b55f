// CUDA text in; a shared object for the worker and ptxas's account of its kernels out.

#ifndef PROFILER_COMPILE_COMPILER_H_
#define PROFILER_COMPILE_COMPILER_H_

#include <condition_variable>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "profiler/compile/work_folder.h"
#include "profiler/result.h"

namespace lora::profiler {

struct Compiled {
  std::optional<Result> failure;  // The candidate's own: an error, or a time-out.
  std::filesystem::path binary;
  std::vector<KernelRecord> kernels;  // Mangled names, registers and local bytes.
};

// The kernel whose name, without its namespaces, starts with `name`. Null if there is none.
const KernelRecord* FindKernel(std::span<const KernelRecord> compiled, const std::string& name);

struct CompilerOptions {
  int arch = 0;
  bool loadable = true;  // Otherwise only the kernels are compiled, which is quicker.
  absl::Duration timeout = absl::Minutes(1);
};

// Any number of threads may compile at once.
class Compiler {
 public:
  // Takes the nvcc under CUDA_HOME, else the one on PATH, else the one this program was built with.
  static absl::StatusOr<std::unique_ptr<Compiler>> Create(const WorkFolder& folder,
                                                          const CompilerOptions& options);

  const std::string& version() const { return version_; }  // "nvcc 13.0.88".

  // Each text is compiled once. An error is the machine's, or Cancelled.
  absl::StatusOr<Compiled> Compile(const std::string& text, const std::stop_token& stop = {});

 private:
  Compiler(const WorkFolder& folder, const CompilerOptions& options, std::filesystem::path nvcc)
      : folder_(folder), options_(options), nvcc_(std::move(nvcc)) {}

  // Tells a toolkit that is broken, or lacks the architecture, from a candidate that is.
  absl::Status CheckToolkit(const std::string& subfolder, const std::stop_token& stop) const;
  // Runs nvcc in a new subfolder.
  absl::StatusOr<Compiled> Build(const std::string& text, const std::string& subfolder,
                                 absl::Duration timeout, const std::stop_token& stop) const;
  std::vector<std::string> Arguments(const std::string& binary) const;

  const WorkFolder& folder_;
  const CompilerOptions options_;
  const std::filesystem::path nvcc_;
  std::string version_;

  std::mutex mutex_;
  std::condition_variable_any built_;
  std::unordered_map<std::string, std::optional<Compiled>> cache_;  // Empty while being built.
  int builds_ = 0;
};

}  // namespace lora::profiler

#endif  // PROFILER_COMPILE_COMPILER_H_
